"""The only module that touches llvmlite, whose API moves between releases. It is imported at the first compile."""

import threading
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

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


def compile_assembly(text: str, vectorise: bool) -> MachineCode:
    """Compile a module for this processor, and find its `entry`."""
    with _lock:
        target, cpu, features = _host()
        machine = target.create_target_machine(cpu=cpu, features=features, opt=2, jit=True)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.loop_interleaving = vectorise
        tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return MachineCode(engine.get_function_address("entry"), engine)
