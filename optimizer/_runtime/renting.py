"""When a `Tensor` gets a layout that only many calls repay: once the calls without it have taken as long as it will."""

from collections.abc import Generator
from contextlib import contextmanager
from time import perf_counter

from optimizer._codegen.modules import has_compiler
from optimizer._machine import ALLOWANCE
from optimizer._plan.schedule import Step
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import Operand


@contextmanager
def renting(matrix: Operand, step: Step, settings: Settings) -> Generator[bool, None, None]:
    """Gives whether this run of the step should use the layout. A plan for a raw array has priced it in full."""
    is_due = not matrix.kept or settings.backend == "compiled" or matrix.rent >= step.estimate.conversion_seconds
    started = perf_counter()
    yield is_due and settings.backend != "reference" and ALLOWANCE.get() is None and has_compiler()
    matrix.rent += perf_counter() - started
