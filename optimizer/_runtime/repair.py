"""Computing again, as written, the cells that failed a check."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, coordinates_at
from optimizer._formats.storage import from_coordinates, with_ones_noted
from optimizer._logical import nodes
from optimizer._logical.listing import Listing, flatten, outputs_of
from optimizer._logical.operators import ADD
from optimizer._logical.program import Program, Signature, numbered
from optimizer._machine import ALLOWANCE
from optimizer._plan.request import Request
from optimizer._plan.schedule import Schedule
from optimizer._runtime.ranges import Box
from optimizer._runtime.steps import Steps, Tensors
from optimizer._runtime.task import Recorder, Settings, check_failed, too_dear_as_written
from optimizer._tensors.operand import Operand

# Computing cells as written may take this many times the whole plan, or this many seconds.
_PATIENCE = 100
_PATIENT_SECONDS = 2.0
# Failed cells are sought among so many values at a time, and computed so many at a time, each taking so many bytes.
_SCAN = 1 << 16
_MOST_CELLS = 1 << 20
_CELL_BYTES = 256
_FEWEST_CELLS = 64
# With more failed cells than this many, and than this share, the whole program is computed as written.
_FEW_CELLS = 4096
_MANY_SHARE = 0.1
# Makes a `Call`, which this module cannot name, since a call is what uses it.
Prepare = Callable[[Program, Sequence[Operand], Request, Settings, Recorder | None], Any]


def repair_seconds(schedule: Schedule) -> float:
    """The most that computing as written may be predicted to take."""
    return max(_PATIENCE * schedule.seconds, _PATIENT_SECONDS)


class Repairer:
    """Serves one run. Without `prepare`, a failed check stops the run, since only the caller can plan again."""

    def __init__(self, prepare: Prepare | None, request: Request, calls: dict[Hashable, Any]) -> None:
        """`calls` outlives the run."""
        self._prepare = prepare
        self._request = request
        self._calls = calls
        self._spent = 0.0  # predicted seconds; only a guard, so the threads' updates need no lock

    def check(
        self,
        steps: Steps,
        number: int,
        made: Tensors,
        whole: Tensors,
        box: Box,
        settings: Settings,
        recorder: Recorder | None,
    ) -> None:
        """A step's output is in `made`, and covers `box`. The cells that fail its check are put right in place."""
        schedule, operand = steps.schedule, made[steps.first + number]
        step = schedule.steps[number]
        if step.check and operand:
            storage, allowance = operand.storage, ALLOWANCE.get()
            most = int(min(max(allowance.room / _CELL_BYTES, _FEWEST_CELLS), _MOST_CELLS)) if allowance else _MOST_CELLS
            for places in _failed_cells(storage.values, most):
                if self._prepare is None or _are_many(storage.values, places):
                    raise check_failed()
                columns = [*coordinates_at(storage.tree, places[0]), *places[1:]] if storage.tree else places
                columns = [columns[(operand.order or range(len(columns))).index(axis)] for axis in range(len(columns))]
                cells = [column + box.get(index, (0,))[0] for column, index in zip(columns, step.output, strict=True)]
                storage.values[tuple(places)] = self._as_written(schedule, number, whole, cells, settings, recorder)
        steps.inspect(steps.first + number, operand)

    def _as_written(
        self,
        schedule: Schedule,
        number: int,
        whole: Tensors,
        cells: list[Array],
        settings: Settings,
        recorder: Recorder | None,
    ) -> Array:
        step = schedule.steps[number]
        assert step.check is not None
        operands = searchable([whole[tensor] for tensor in step.check.tensors])
        count = len(cells[0]) if cells else 1
        room = max(1 << 2 * math.ceil(math.log2(count) / 2), _FEWEST_CELLS)  # one plan serves four times as many
        if cells:
            shape = (room, *schedule.shape(step.output))
            operands.append(
                Operand(with_ones_noted(from_coordinates(shape, [np.arange(count), *cells], np.ones(count, bool))))
            )
        if (number, room) not in self._calls:
            assert self._prepare is not None
            request = Request(
                "dense", "cost", "uniform", settings.threads, strict=self._request.strict, rounding="written"
            )
            program = _of_cells(step.check.written, operands, bool(cells))
            self._calls[number, room] = self._prepare(program, operands, request, settings, recorder)
        call = self._calls[number, room]
        self._spent += call.schedule.seconds
        if self._spent > repair_seconds(schedule):
            raise too_dear_as_written()
        if (
            recorder
            and (note := f"cells of step {number} failed its check, and were computed again as written")
            not in recorder.notes
        ):
            recorder.notes.append(note)
        values = call.tensor(operands, within_room(settings)._replace(gauge=None), recorder).storage.values
        return values[:count] if cells else values


def within_room(settings: Settings) -> Settings:
    """The room is rounded down, so that a plan fitted to it serves again."""
    allowance = ALLOWANCE.get()
    limit = 2.0 ** (math.floor(2 * math.log2(allowance.room + 1)) / 2) if allowance else None
    return settings._replace(limit=limit, progress=None)


def searchable(operands: Sequence[Operand | None]) -> list[Operand]:
    """Statistics search the fibres of every axis, and a workspace leaves them unsorted."""
    made = {operand: operand.unblocked() for operand in operands if operand}
    made |= {key: Operand(convert.sort_fibres(o.storage), o.order) for key, o in made.items() if not o.storage.ordered}
    return [made[operand] for operand in operands if operand]


def _are_many(values: Array, places: Sequence[Array]) -> bool:
    """Picking out a cell costs many times what it does among its neighbours."""
    count = len(places[0]) if places else 1
    scanned = (int(places[0][-1]) + 1) * values[0].size if places else 1
    return count > _FEW_CELLS and count > _MANY_SHARE * (values.size if count < _MOST_CELLS else scanned)


def _failed_cells(values: Array, most: int) -> Iterator[list[Array]]:
    """Their places in the array, so many at a time."""
    if not values.ndim or not values.size:
        yield from [] if np.isfinite(values).all() else [[]]
        return
    found: list[tuple[Array, ...]] = []
    rows = max(_SCAN // values[0].size, 1)
    for start in range(0, len(values), rows):
        if not (finite := np.isfinite(values[start : start + rows])).all():
            first, *others = np.unravel_index(np.flatnonzero(~finite), finite.shape)
            found.append((first + start, *others))
        if found and (start + rows >= len(values) or sum([len(places[0]) for places in found]) >= most):
            columns, found = [np.concatenate(column) for column in zip(*found, strict=True)], []
            yield from ([column[low : low + most] for column in columns] for low in range(0, len(columns[0]), most))


def _of_cells(written: Listing, operands: Sequence[Operand], listed: bool) -> Program:
    """If they are `listed`, the last operand has an entry for each, under its number, and the result is a vector."""
    signatures = {
        record.operand: Signature(record.sizes, record.dtype, record.kind == "sparse")
        for record in written.records
        if record.operand is not None
    }
    (value,) = outputs_of(written)
    if listed:
        signatures[len(operands) - 1] = mask = operands[-1].signature
        cells = nodes.leaf(len(operands) - 1, mask.shape, np.dtype(bool), True).whole.renamed(
            range(-1, len(value.axes))
        )
        value = nodes.over_stored(ADD, nodes.masked(cells, value), (-1,), value.node.dtype, "dense").node.whole
    ordered = tuple([signatures[number] for number in range(len(operands))])
    return Program(flatten([value]), numbered("x", len(operands)), ordered, ("cells",), (False,))
