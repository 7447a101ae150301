"""Planning again in mid-run: the rest of an einsum whose estimates proved wrong, and the cells that failed a check."""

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
from optimizer._logical.program import Program, Signature, numbered, of_query
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import ALLOWANCE
from optimizer._plan.request import Request
from optimizer._plan.schedule import Schedule
from optimizer._runtime.progress import Portion
from optimizer._runtime.ranges import Box
from optimizer._runtime.steps import Steps, Tensors
from optimizer._runtime.task import Recorder, Settings, check_failed, too_dear_as_written
from optimizer._tensors.operand import Operand

# The rest of an einsum is planned again when a part is this far from its estimate, and not tiny.
_SURPRISE = 8
_WORTH_REPLANNING = 20_000
# Computing cells as written may take this many times the whole plan, or this many seconds.
_PATIENCE = 100
_PATIENT_SECONDS = 2.0
# Failed cells are sought among so many values at a time, and computed so many at a time, each taking so many bytes.
_SCAN = 1 << 16
_MOST_CELLS = 1 << 20
_CELL_BYTES = 256
_FEWEST_CELLS = 64
# Makes a `Call`, which this module cannot name, since a call is what uses it.
Prepare = Callable[[Program, Sequence[Operand], Request, Settings, Recorder | None], Any]


def patience_seconds(schedule: Schedule) -> float:
    return max(_PATIENCE * schedule.seconds, _PATIENT_SECONDS)


def is_surprising(steps: Steps, number: int, made: Operand | None) -> bool:
    step = steps.schedule.steps[number]
    if step.gives != "part" or made is None:
        return False
    low, high = sorted((step.estimate.stored, made.storage.values.size))
    return high > _WORTH_REPLANNING and high > _SURPRISE * low


class Replanner:
    """Serves one run. Without `prepare`, a failed check stops the run, since only the caller can plan again."""

    def __init__(self, prepare: Prepare | None, request: Request, adaptive: bool, calls: dict[Hashable, Any]) -> None:
        """`calls` outlives the run. Unless it is `adaptive`, a plan is followed however wrong its estimates prove."""
        self._prepare = prepare
        self._request = request
        self._adaptive = adaptive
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
                if self._prepare is None:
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
        operands = _searchable([whole[tensor] for tensor in step.check.tensors])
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
        if self._spent > patience_seconds(schedule):
            raise too_dear_as_written()
        if (
            recorder
            and (note := f"cells of step {number} failed its check, and were computed again as written")
            not in recorder.notes
        ):
            recorder.notes.append(note)
        values = call.tensor(operands, _within_room(settings)._replace(gauge=None), recorder).storage.values
        return values[:count] if cells else values

    def finish_einsum(
        self, steps: Steps, number: int, tensors: Tensors, done: set[int], settings: Settings, recorder: Recorder | None
    ) -> None:
        """A new plan finishes the einsum that this step is a part of, unless that shares a partition with others."""
        schedule, flow, last = steps.schedule, steps.flow, number
        while schedule.steps[last].gives == "part":
            last = flow.readers[last][0]
        rest = [last]
        for each in rest:
            rest += [part for part in flow.parts(each) if part not in done]
        reads = [a for each in sorted(rest) for a in schedule.steps[each].inputs if a.tensor - steps.first not in rest]
        shared = any(not set(p.steps).isdisjoint(rest) and not set(p.steps) <= set(rest) for p in schedule.partitions)
        if (
            not self._adaptive
            or self._prepare is None
            or shared
            or last in done
            or not all(tensors.get(a.tensor) for a in reads)
        ):
            return
        step, made = schedule.steps[last], tensors[steps.first + number]
        if step.dtype == "float16" or made is None:
            return
        if recorder:
            expected = round(schedule.steps[number].estimate.stored)
            stored = f"stored {made.storage.values.size:,} values where {expected:,} were expected"
            recorder.notes.append(f"step {number} {stored}, so the rest was planned again")
        operands = _searchable([tensors[access.tensor] for access in reads])
        left = list(dict.fromkeys(index for access in reads for index in access.axes))
        inputs = tuple([tuple(map(left.index, access.axes)) for access in reads])
        query = Query(
            inputs,
            tuple(map(left.index, step.output)),
            schedule.shape(tuple(left)),
            tuple([schedule.labels[x] for x in left]),
        )
        program = of_query(
            query, [operand.signature for operand in operands], np.dtype(step.dtype), SEMIRINGS[step.semiring]
        )
        request = self._request._replace(output="sparse" if step.gives == "sparse" else "dense")
        gauge = settings.gauge and Portion(settings.gauge, sum([steps.weights[each] for each in rest]))
        call = self._prepare(program, operands, request, settings, recorder)
        result = call.tensor(operands, _within_room(settings)._replace(gauge=gauge), recorder)
        if step.gives == "sparse" and flow.padded[last]:
            result = Operand(convert.sparsify(result.storage, SEMIRINGS[step.semiring].zero), result.order)
        tensors[steps.first + last] = result
        done.update(rest)
        self.check(steps, last, tensors, tensors, {}, settings, recorder)


def _within_room(settings: Settings) -> Settings:
    """The room is rounded down, so that a plan fitted to it serves again."""
    allowance = ALLOWANCE.get()
    limit = 2.0 ** (math.floor(2 * math.log2(allowance.room + 1)) / 2) if allowance else None
    return settings._replace(limit=limit, progress=None)


def _searchable(operands: Sequence[Operand | None]) -> list[Operand]:
    """Statistics search the fibres, and a workspace leaves them unsorted."""
    made = {o: o if o.storage.ordered else Operand(convert.sort_fibres(o.storage), o.order) for o in operands if o}
    return [made[operand] for operand in operands if operand]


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
