"""Running a plan of one step on a user's matrix as it lies, with its indices checked by the kernel that reads them."""

from collections.abc import Sequence
from typing import Any

from optimizer._errors import MemoryLimitError
from optimizer._formats.fibres import Diagonals
from optimizer._formats.levels import CSR
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._machine import forget
from optimizer._runtime.call import Call
from optimizer._runtime.kernels.binding import bind
from optimizer._runtime.ranges import Range
from optimizer._runtime.replay.moves import Items, Replay, has_no_nan
from optimizer._runtime.results import style_for
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import Operand


class UncheckedCall:
    def __init__(self, call: Call, runner: StepRunner, place: int) -> None:
        """`place` is that of the matrix among the step's inputs."""
        self._call, self._runner, self._place = call, runner, place
        step = runner.step
        self._is_alone = step.assembly == "dense" and sum([access.levels.depth > 0 for access in step.inputs]) == 1
        # Repeated entries can be added after they are multiplied, so their order then needs no check.
        self._is_linear = self._is_alone and runner.arithmetic.semiring is PLUS_TIMES
        self._ranges: dict[int, list[Range]] = {}  # those of an earlier matrix balance the threads well enough

    @classmethod
    def of(cls, call: Call, operand: int, order: tuple[int, ...] | None) -> "UncheckedCall | None":
        """None unless the step's outermost loop goes through the fibres of this operand, which has this order."""
        runner = call.lone_kernel()
        if runner is None or runner.step.assembly not in ("dense", "pattern"):
            return None
        ((place, access),) = [(n, access) for n, access in enumerate(runner.step.inputs) if access.tensor == operand]
        fits = access.levels == CSR and access.order == access.axes[:: -1 if order else 1]
        return cls(call, runner, place) if fits and access.order[0] == runner.step.loops[0] else None

    def run(self, operands: Sequence[Operand], settings: Settings) -> Any:
        """None if the matrix has to be checked and put in order first."""
        runner, form = self._runner, self._call.forms[0]
        try:
            if (storages := self._read(operands)) is None:
                return None
            ran = runner.run_kernel(storages, self._call.schedule.sizes, settings, None, 1.0)
            # Repeated entries of both signs give NaN where their sum would give an infinity.
            if (
                ran is None
                or ran[1].iterations < 0
                or (storages[self._place].unchecked == "range" and not has_no_nan(ran[0].values))
            ):
                return None
            return form.array(ran[0], None, style_for(operands, settings) if form.sparse else "scipy")
        except MemoryLimitError as error:
            forget(error)
            return None

    def replay(self, items: Items, operands: Sequence[Operand], settings: Settings) -> Replay | None:
        place, storages = self._runner.reads[self._place][0], self._read(operands)
        given = operands[place].storage
        if storages is None or storages[self._place] is not given or type(given.tree[1]) is Diagonals:
            return None
        return self._call.replay_unchecked(items, place, operands[place], settings)

    def _read(self, operands: Sequence[Operand]) -> list[Storage] | None:
        """With the matrix marked as unchecked."""
        runner = self._runner
        given = operands[runner.reads[self._place][0]].storage
        needs_no_cast = given.values.dtype == runner.arithmetic.dtype
        if type(given.tree[1]) is Diagonals and not (self._is_alone and needs_no_cast):
            return None
        storages = [operands[tensor].read(view) for tensor, view in runner.reads]
        matrix = storages[self._place]
        matrix.unchecked = "range" if self._is_linear and needs_no_cast else "order"
        matrix.binding = bind(matrix)._replace(ranges=self._ranges)
        return storages
