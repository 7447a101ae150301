"""The only module that touches llvmlite, whose API moves between releases. It is imported at the first compile."""

from functools import cache
from typing import Any, Literal

import llvmlite.binding as llvm

from optimizer._codegen.linking import MachineCode

# Searches and intersections gain nothing from LLVM's full pipeline, which takes longer than all the rest.
# A draft has the light passes and LLVM's quickest choice of instructions and registers. On the sparse workloads it
# takes a third of the time to compile, and up to twice as long to run.
Effort = Literal["draft", "light", "full", "vectorise"]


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


def _machine(level: int = 2) -> Any:
    target, cpu, features = _host()
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


def processor() -> str:
    return " ".join(_host()[1:])


def object_code(text: str, effort: Effort) -> bytes:
    """Compile a module for this processor. All that LLVM makes for it is freed here, under the caller's lock."""
    with (
        llvm.create_context() as context,  # the global one would keep every type and constant
        llvm.parse_assembly(text, context) as module,
        _machine(0 if effort == "draft" else 2) as machine,
        machine.target_data as layout,
        llvm.create_pipeline_tuning_options(speed_level=2) as tuning,
    ):
        module.triple, module.data_layout = machine.triple, str(layout)
        tuning.loop_vectorization = tuning.loop_interleaving = effort == "vectorise"
        tuning.slp_vectorization = False
        with llvm.create_pass_builder(machine, tuning) as builder:
            passes = _light_passes() if effort in ("draft", "light") else builder.getModulePassManager()
            passes.run(module, builder)
            # Closing it would free nothing: its class finds the empty method of another base first.
            llvm.NewPassManager._dispose(passes)
            passes.detach()
        return machine.emit_object(module)


def linked(code: bytes) -> MachineCode:
    """By LLVM's own loader, which knows every platform."""
    machine, module = _machine(), llvm.parse_assembly("")
    module.triple = machine.triple
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return MachineCode(engine.get_function_address("entry"), engine)
