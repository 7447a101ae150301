"""A stage's grid as Dask tasks: the pieces of the operands, the blocks, and the trees that add their parts up."""

import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optimizer._errors import ClusterError
from optimizer._logical.query import Indices
from optimizer._runtime.cluster import tiles
from optimizer._runtime.cluster.remote import Place, RemoteOperand
from optimizer._runtime.cluster.workers import Workers
from optimizer._runtime.ranges import Box, Range, balanced_ranges
from optimizer._tensors.operand import Operand
from optimizer._tensors.pieces import pieces_of

_FAN_IN = 4
_ATTEMPTS = 6
_POLL_SECONDS = 0.1
_USABLE = ("pending", "finished")


class Reading(NamedTuple):
    """How a block gets one of its operands from the pieces that it is given."""

    piece: int
    window: Box  # what is left to cut


class Space(NamedTuple):
    """The indices of a stage's operands and of its result, and the size of each index."""

    inputs: Sequence[Indices]
    output: Indices
    sizes: Sequence[int]


class Recipe(NamedTuple):
    block: Callable[..., tiles.Part]  # takes the box, each operand's reading, and the pieces
    add: np.ufunc
    dtype: np.dtype | None  # what finished tiles are rounded to, if their parts are wider
    checked: bool  # a finished tile must be finite, which its parts could not tell
    small_parts: bool  # worth holding on to, so that a loss does not undo them


def ranges_along(space: Space, operands: Sequence[Operand], index: int, parts: int) -> list[Range]:
    """Of about equal work, as far as the sparse operands' entries show it."""
    rooted = []
    for operand, axes in zip(operands, space.inputs, strict=True):
        if index not in axes or not operand.sparse:
            continue
        axis = axes.index(index)
        if isinstance(operand, RemoteOperand):
            if ranges := operand.ranges(axis, parts):
                return ranges
        elif operand.cutting_order([axis])[0] == axis:
            rooted.append(operand.storage)
    return balanced_ranges(space.sizes[index], parts, rooted)


def window_of(workers: Workers, operand: RemoteOperand, window: Box, owner: str | None) -> Any:
    """The future of a piece. Tiles are cut where they lie, so that only the overlaps travel."""
    boxes, cuts = [], []
    for place, in_tile, in_window in operand.overlaps(window):
        tile = operand.tiles[place]
        boxes.append(in_window)
        cuts.append(workers.submit("cut", partial(tiles.cut_tile, in_tile), [tile]) if in_tile else tile)
    if len(cuts) == 1:
        return cuts[0]
    shape = tuple(window[a][1] - window[a][0] if a in window else size for a, size in enumerate(operand.shape))
    return workers.submit("join", partial(tiles.join_tiles, shape, boxes), cuts, owner)


class Graph:
    """Dask reruns the tasks of a worker that dies. Pieces came from the client, so lost ones are sent again."""

    def __init__(
        self, workers: Workers, space: Space, operands: Sequence[Operand], grid: dict[int, int], recipe: Recipe
    ) -> None:
        self._workers = workers
        self._space = space
        self._operands = operands
        self._recipe = recipe
        ranges = {index: ranges_along(space, operands, index, parts) for index, parts in grid.items()}
        self.spans = [ranges.get(index, [(0, space.sizes[index])]) for index in space.output]
        self.places = list(itertools.product(*(range(len(spans)) for spans in self.spans)))
        summed = {index: spans for index, spans in ranges.items() if index not in space.output}
        self._terms = [dict(zip(summed, spans, strict=True)) for spans in itertools.product(*summed.values())]
        self.blocks = len(self.places) * len(self._terms)
        self._futures: dict[Hashable, Any] = {}
        self._unfetched = dict(enumerate(self.places))
        self._done: set[int] = set()  # blocks; added to from Dask's callback thread

    def box_of(self, place: Place) -> Box:
        """By axis of the result."""
        return {axis: self.spans[axis][n] for axis, n in enumerate(place) if len(self.spans[axis]) > 1}

    def results(self, summary: Callable[[tiles.Part], Any] | None, report: Callable[[float], object]) -> Iterator[Any]:
        """In row-major order, each tile's place, its future, and either the tile or its `summary`."""
        losses = 0
        while self._unfetched:
            try:
                pending = {number: self._tile(number, report) for number in self._unfetched}
                wanted = {n: self._workers.submit("report", summary, [f]) if summary else f for n, f in pending.items()}
                for number in list(pending):
                    fetched = self._fetch(wanted.pop(number), report)
                    del self._futures["tile", number]
                    yield self._unfetched.pop(number), pending.pop(number), fetched
            except _losses() as error:
                losses += 1
                self._recover(error, losses)
            except sys.modules["distributed"].KilledWorker as error:
                raise ClusterError(
                    f"{error.allowed_failures + 1} worker(s) died while they ran one block, most likely for lack of "
                    "memory; give them more, or lower memory_limit_bytes"
                ) from None

    def close(self) -> None:
        if self._unfetched:
            self._workers.abandon()
        self._futures.clear()

    def _fetch(self, future: Any, report: Callable[[float], object]) -> Any:
        finished = threading.Event()
        future.add_done_callback(lambda _: finished.set())
        while not finished.wait(_POLL_SECONDS):
            report(len(self._done) / self.blocks)
        return self._workers.fetch(future)

    def _recover(self, error: BaseException, losses: int) -> None:
        time.sleep(losses * _POLL_SECONDS)  # for the scheduler to hear of the death
        for number, operand in enumerate(self._operands):
            if isinstance(operand, RemoteOperand) and any(t.status == "cancelled" for t in operand.tiles.values()):
                raise ClusterError(f"a part of operand {number} was lost with its worker; make it again") from None
        if losses == _ATTEMPTS:
            raise ClusterError(f"the cluster lost the work {losses} times: {error!r}") from None
        self._workers.recount()
        held = {key for keys in self._workers.client.has_what().values() for key in keys}
        for operand in self._operands:
            resident = getattr(operand, "resident", None) or {}
            if (future := resident.get(self._workers.client.id)) and future.key not in held:
                del resident[self._workers.client.id]
        self._futures = {name: future for name, future in self._futures.items() if future.key in held}

    def _remembered(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._futures or self._futures[key].status not in _USABLE:
            self._futures[key] = make()
        return self._futures[key]

    def _tile(self, number: int, report: Callable[[float], object]) -> Any:
        return self._remembered(("tile", number), partial(self._add_up, number, report))

    def _add_up(self, number: int, report: Callable[[float], object]) -> Any:
        """The tree is fixed, so every run on one cluster rounds alike."""
        recipe, output = self._recipe, self._space.output
        kept = {output[axis]: span for axis, span in self.box_of(self.places[number]).items()}
        parts = []
        for block, term in enumerate(self._terms, number * len(self._terms)):
            make = partial(self._block, block, kept | term)
            parts.append(self._remembered(("block", block), make) if recipe.small_parts else make())
            report(len(self._done) / self.blocks)
        add = partial(tiles.add_parts, recipe.add)
        while len(parts) > 1:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = [self._workers.submit("add", add, group) if len(group) > 1 else group[0] for group in groups]
        if recipe.dtype is None and not recipe.checked:
            return parts[0]
        return self._workers.submit("finish", partial(tiles.finish_part, recipe.dtype, recipe.checked), parts)

    def _block(self, number: int, box: Box) -> Any:
        owner = self._workers.owner(number, self.blocks)
        windows = [{a: box[index] for a, index in enumerate(axes) if index in box} for axes in self._space.inputs]
        # An operand that is needed whole is sent only whole, and its other uses are cut from that.
        whole = {operand for operand, window in zip(self._operands, windows, strict=True) if not window}
        pieces: dict[Hashable, Any] = {}
        readings = []
        for operand, window in zip(self._operands, windows, strict=True):
            sent, left = ({}, window) if operand in whole else (window, {})
            key = id(operand), *sent.items()
            pieces[key] = self._remembered(key, partial(self._piece, operand, sent, owner))
            readings.append(Reading(list(pieces).index(key), left))
        future = self._workers.submit("block", partial(self._recipe.block, box, readings), [*pieces.values()], owner)
        done = self._done
        future.add_done_callback(lambda ended: done.add(number) if ended.status == "finished" else None)
        return future

    def _piece(self, operand: Operand, window: Box, owner: str) -> Any:
        if isinstance(operand, RemoteOperand):
            return window_of(self._workers, operand, window, owner)
        if not window:
            return self._workers.resident(operand, owner)
        return self._workers.send(pieces_of([operand], [window])[0], owner)


def slabs(shape: tuple[int, ...], cells: float) -> Iterator[Box]:
    """Windows of at most so many cells, each the next in row-major order."""
    axis = next((a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= cells), len(shape) - 1)
    step = max(int(cells // math.prod(shape[axis + 1 :])), 1)
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield {a: (at, at + 1) for a, at in enumerate(outer)} | {axis: (start, min(start + step, shape[axis]))}


def _losses() -> tuple[type[BaseException], ...]:
    """What Dask raises for data that died with a worker, and for a worker that died while it was being sent some."""
    from distributed.comm import CommClosedError

    return CancelledError, CommClosedError, TimeoutError
