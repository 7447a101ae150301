"""From the tensor that a step made to the array that the caller gets, which shares no memory with any other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.export import Style, export_dense, export_sparse
from optimizer._formats.fibres import Level
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import require_bytes
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.schedule import Result, Schedule, Step
from optimizer._runtime.steps import compacted
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import Operand


def style_for(operands: Sequence[Operand], settings: Settings) -> Style:
    return "pydata" if any([operand.pydata for operand in operands]) else "lean" if settings.lean else "scipy"


class ResultForm:
    def __init__(self, schedule: Schedule, flow: Dataflow, position: int) -> None:
        result: Result = schedule.results[position]
        step = schedule.step_of(result)
        self.sparse = result.sparse
        self.shape = schedule.shape(schedule.indices_of(result))
        self.dtype = np.dtype(step.dtype)
        self.zero = SEMIRINGS[step.semiring].zero if step.semiring in SEMIRINGS else 0
        self._placement = result.placement
        self._padded = flow.padded[result.tensor - flow.first]
        self._drops_zeros = bool(step.expression) and not result.keeps_zeros
        self._is_second = any(earlier.tensor == result.tensor for earlier in schedule.results[:position])
        self._is_borrowed = self._is_second or _may_share_tree(schedule, step)

    def tensor(self, made: Operand) -> Operand:
        """The result as an operand of another plan. It keeps its layout, and the zeros that are entries."""
        storage, placement = made.storage, self.placement_in(made)
        if self.sparse:
            storage = compacted(storage, self.zero, self._padded)
        elif storage.tree:
            storage = Storage(storage.shape, (), convert.densify(storage, self.zero))
        if not storage.tree:
            return Operand(Storage(self.shape, (), storage.values.transpose(placement)))
        order = tuple(map(placement.index, range(len(placement))))
        return Operand(storage, None if order == tuple(sorted(order)) else order)

    def array(self, storage: Storage, placement: tuple[int, ...] | None, style: Style, own: bool = False) -> Any:
        """`placement` is the level that holds each axis, if that is not as planned. No other tensor shares an `own`."""
        placement, zero = self._placement if placement is None else placement, self.zero
        if (self._is_second or storage.borrowed) and not own:
            require_bytes(storage.values.nbytes, "a second copy of a result")
            storage = Storage(storage.shape, storage.tree, storage.values.copy(order="K"), storage.ordered)
        if not self.sparse:
            result = export_dense(storage, placement, zero)
            if result.dtype != self.dtype:
                require_bytes(result.size * self.dtype.itemsize, "the result")
                with np.errstate(over="ignore"):
                    result = result.astype(self.dtype)
            return result if placement else result[()]
        if not storage.tree and placement != tuple(sorted(placement)):
            storage, placement = Storage(self.shape, (), storage.values.transpose(placement)), tuple(sorted(placement))
        entries = compacted(storage, zero, self._padded or self._drops_zeros)
        if entries is storage and self._is_borrowed and not own:
            require_bytes(storage.nbytes - storage.values.nbytes, "the result's coordinates")
            tree = [level and Level(level.size, level.pos.copy(), level.crd.copy()) for level in storage.tree]
            entries = Storage(storage.shape, tuple(tree), storage.values, storage.ordered)
        return export_sparse(entries, placement, zero, style)

    def is_as_made(self, values: np.ndarray) -> bool:
        """Whether a step's dense output needs nothing more to be the result."""
        is_in_order = self._placement == tuple(range(values.ndim))
        return is_in_order and values.dtype == self.dtype and not (self.sparse or self._is_second)

    def exported(self, made: Operand, style: Style) -> Any:
        return self.array(made.storage, self.placement_in(made), style)

    def placement_in(self, made: Operand) -> tuple[int, ...]:
        return self._placement if made.order is None else tuple(map(made.order.index, self._placement))


def _may_share_tree(schedule: Schedule, last: Step) -> bool:
    """With an operand or another result."""
    steps = [last]
    for step in steps:
        if step.assembly == "pattern" or step.how:
            makers = [schedule.producer(access.tensor) for access in step.inputs if access.levels.depth]
            if len(schedule.results) > 1 or None in makers:
                return True
            steps += [made for made in makers if made and made not in steps]
    return False
