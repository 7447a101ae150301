"""An einsum of BSR matrices as one of their blocks: each index is split into the block's and the one inside it."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from optimizer._api.options import Options
from optimizer._formats import convert
from optimizer._formats.export import export_sparse
from optimizer._formats.fibres import Level
from optimizer._formats.storage import Storage, from_coordinates
from optimizer._logical.program import Program, of_query
from optimizer._logical.query import Indices, Query, letter
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.planner import PLANNER
from optimizer._runtime.call import Call
from optimizer._runtime.replay.moves import Items, Miss, Replay, is_finite, operand_of
from optimizer._runtime.task import Settings
from optimizer._runtime.unblocking import csr_of_blocks
from optimizer._tensors.ingest import Recurring
from optimizer._tensors.operand import Operand

_MOST_INDICES = 12  # NumPy's limit on axes is then far off, whatever is split
_WORTH_JOINING = 16  # cells in a block of a sparse result; smaller ones take as long to rearrange as they save


class BlockedCall:
    """Padding is multiplied like an entry, which changes nothing unless it meets inf or NaN."""

    def __init__(self, program: Program, query: Query, operands: Sequence[Operand], options: Options) -> None:
        ((self._shape, self._dtype),) = program.result_types()
        (self._is_sparse,) = program.returns_sparse(options.output)
        self._query, settings = query, options.settings()
        split = of_query(query, [operand.signature for operand in operands], self._dtype, PLUS_TIMES)
        request = options._replace(output="sparse" if self._is_sparse else "dense").request(settings, split)
        self._call = Call.prepare(PLANNER, split, operands, request._replace(scans=False), settings, None)

    @classmethod
    def of(cls, program: Program, operands: Sequence[Operand], options: Options) -> "BlockedCall | None":
        """The sparse operands are in blocks. None unless those fit each other, and the result can be put together."""
        query, sides = program.query, dict[int, int]()
        if query is None or program.semiring != PLUS_TIMES.name or program.dtype or len(query.sizes) > _MOST_INDICES:
            return None
        for axes, operand in zip(query.inputs, operands, strict=True):
            pairs = zip(axes, operand.shape[2:], strict=True) if operand.sparse else ()
            if len(set(axes)) < len(axes) or any([sides.setdefault(index, side) != side for index, side in pairs]):
                return None
        is_matrix = (
            len(query.output) == 2 and math.prod([sides.get(index, 0) for index in query.output]) >= _WORTH_JOINING
        )
        if (program.returns_sparse(options.output)[0] and not is_matrix) or program.result_types()[0][1].char in "e?":
            return None
        inner = {index: number for number, index in enumerate(sides, len(query.sizes))}

        def split(axes: Indices) -> Indices:
            return tuple([part for index in axes for part in (index, inner.get(index)) if part is not None])

        sizes = (*[size // sides.get(index, 1) for index, size in enumerate(query.sizes)], *sides.values())
        inputs = [
            (*axes, *map(inner.__getitem__, axes)) if x.sparse else split(axes)
            for axes, x in zip(query.inputs, operands, strict=True)
        ]
        query = Query(tuple(inputs), split(query.output), sizes, tuple(map(letter, range(len(sizes)))))
        return cls(program, query, _split(query, operands), options)

    def run(self, operands: Sequence[Operand], settings: Settings) -> Any:
        """None if the matrices have to be unpacked for the answer to be right."""
        storage, placement = self._call.made(_split(self._query, operands), settings)
        if self._is_sparse and storage.tree[:1] == (None,) and (len(storage.tree), placement) == (2, (0, 2, 1, 3)):
            return csr_of_blocks(storage, settings.threads)
        if not Operand(storage).is_finite():
            return None
        if not self._is_sparse:
            return convert.densify(storage, 0).transpose(placement).reshape(self._shape)[()]
        entries = convert.sparsify(storage, 0)
        band, row, block, column = map(convert.listed(entries).__getitem__, placement)
        height, width = storage.shape[placement[1]], storage.shape[placement[3]]
        cells = band.astype(np.int64) * height + row, block.astype(np.int64) * width + column
        return export_sparse(from_coordinates(self._shape, cells, entries.values), (0, 1), 0, "scipy")

    def replay(self, items: Items, operands: Sequence[Operand], settings: Settings) -> Replay | None:
        """The replay of the split einsum, between moves that split the items and join the result."""
        if self._is_sparse:
            return None
        split = _split(self._query, operands)
        splitters = list(map(_splitter, items, split))
        if None in splitters:
            return None
        inner = [x if x.sparse else x.storage.values for x in split]
        if (replay := self._call.replay(inner, split, settings)) is None:
            return None

        def split_items(items: Items) -> None:
            items[:] = [splitter(item) for splitter, item in zip(splitters, items, strict=True)]  # type: ignore[misc]

        def joined(items: Items) -> Any:
            if not is_finite(result := replay.results(items)):
                raise Miss
            return result.reshape(self._shape)[()]

        return Replay([split_items, *replay.moves], joined)


def _splitter(item: Any, split: Operand) -> Callable[[Any], Any] | None:
    """Gives the same for later items. A SciPy matrix must then have its blocks in the same places."""
    shape = split.shape
    if not split.sparse:
        return lambda item: operand_of(item).storage.values.reshape(shape)
    if type(item) is Operand:
        return attrgetter("blocks")
    level = split.storage.tree[1]
    if level is None or split.storage.values.__array_interface__ != item.data.__array_interface__:
        return None
    levels = Recurring(item, lambda: Level(level.size, level.pos.copy(), level.crd.copy()))

    def in_blocks(matrix: Any) -> Operand:
        if (known := levels.recall(matrix)) is None:
            raise Miss
        return Operand(Storage(shape, (None, known), matrix.data))

    return in_blocks if levels.recall(item) else None


def _split(query: Query, operands: Sequence[Operand]) -> list[Operand]:
    """Splitting a dense axis copies nothing."""
    return [
        operand if operand.sparse else Operand(Storage(shape, (), operand.storage.values.reshape(shape)))
        for operand, shape in zip(operands, map(query.shape, query.inputs), strict=True)
    ]
