"""When a `Tensor` gets a layout that only many calls repay: once the calls without it have cost as much as it will."""

from optimizer._codegen.modules import has_compiler
from optimizer._machine import ALLOWANCE
from optimizer._plan.schedule import Step
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import Operand


def rent_or_buy(matrix: Operand, step: Step, settings: Settings) -> bool:
    """Whether this run of the step should use the layout. A plan for a raw array has priced it in full.

    The layout changes how sums are rounded, so the rent is the predicted time, and never a clock's.
    """
    is_due = not matrix.kept or settings.backend == "compiled" or matrix.rent >= step.estimate.conversion_seconds
    matrix.rent += step.estimate.seconds
    return is_due and settings.backend != "reference" and ALLOWANCE.get() is None and has_compiler()
