"""The only module that touches llvmlite, whose API moves between releases. It is imported at the first compile."""

import threading
from functools import cache
from typing import Any, Literal, NamedTuple

import llvmlite.binding as llvm

# Searches and intersections gain nothing from LLVM's full pipeline, which takes longer than all the rest.
Effort = Literal["light", "full", "vectorise"]
_lock = threading.Lock()


class MachineCode(NamedTuple):
    address: int
    engine: Any  # owns the memory at `address`


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _light_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_loop_unroll_pass()
    passes.add_simplify_cfg_pass()
    return passes


def compile_assembly(text: str, effort: Effort) -> MachineCode:
    """Compile a module for this processor, and find its `entry`."""
    with _lock:
        target, cpu, features = _host()
        machine = target.create_target_machine(cpu=cpu, features=features, opt=2, jit=True)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.loop_interleaving = effort == "vectorise"
        tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        (_light_passes() if effort == "light" else builder.getModulePassManager()).run(module, builder)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return MachineCode(engine.get_function_address("entry"), engine)
