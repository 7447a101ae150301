"""Values that a plan cannot take: inf and NaN where it densifies, and negative ones in some semirings."""

from collections.abc import Sequence

from optimizer._errors import OperandError
from optimizer._plan.schedule import Schedule
from optimizer._planner.contraction.problem import Request
from optimizer._tensors.operand import Operand


def exposed_operands(schedule: Schedule) -> tuple[int, ...]:
    """The operands that get multiplied by zeros which stand for missing entries, or that lose such a product."""
    everything = frozenset(range(len(schedule.operands)))
    sources = [frozenset([number]) for number in everything]
    exposed: frozenset[int] = frozenset()
    for step in schedule.steps:
        sources.append(frozenset().union(*(sources[access.tensor] for access in step.inputs)))
        if step.padded:
            exposed |= everything - sources[-1]
        if any(access.conversion == "nonzeros" for access in step.inputs):
            exposed = everything
    return tuple(sorted(exposed))


def refuse_negatives(operands: Sequence[Operand], request: Request) -> None:
    for number, operand in enumerate(operands):
        if any((chunk < 0).any() for chunk in operand.chunks()):
            raise OperandError(
                f"operand {number} has negative values, which the {request.semiring.name} semiring cannot take"
            )
