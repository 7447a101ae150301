"""The price of bringing an operand to the names that it shares with the others."""

from collections.abc import Sequence

from optimizer._plan.schedule import Relabelling
from optimizer._planner import constants
from optimizer._stats.summary import Summary


def priced(operand: int, axes: Sequence[int], relabelled: Summary) -> Relabelling:
    """Each coordinate is looked up in a table, which has a slot for each name. The values stay where they are."""
    unit, entries = constants.current(), relabelled.stored
    names = sum([min(relabelled.shape[axis], entries) for axis in axes])
    seconds = 3 * unit.step + entries * len(axes) * unit.transpose / 2 + names * unit.transpose
    return Relabelling(operand, tuple(axes), entries, seconds)
