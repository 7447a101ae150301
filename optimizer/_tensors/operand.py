"""A tensor together with its statistics and the other layouts that have been made of it."""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer._formats import bands, convert, halves
from optimizer._formats.fibres import Array, Tree
from optimizer._formats.levels import Levels, dense_levels
from optimizer._formats.mapping import release_pages
from optimizer._formats.storage import Storage, is_foreign, with_ones_noted
from optimizer._logical.listing import name_of
from optimizer._logical.program import Signature
from optimizer._logical.semirings import working_dtype
from optimizer._stats.summary import SKEWLESS_ENTRIES, Summary

_CHUNK = 1 << 18
_PARTS = {"half": halves.towards_hubs, "diagonal": halves.diagonal}


class View(NamedTuple):
    """The form in which a step reads a tensor."""

    placement: tuple[int, ...]  # the level of each axis
    dtype: np.dtype
    # "as is"; "packed": a dense tensor's last level is its fastest; "nonzeros": a dense one drops its zeros;
    # "sorted": a sparse one's fibres can be searched; "half" and "diagonal": those parts of a symmetric matrix.
    form: str = "as is"
    zero: float = 0
    tail: int = 0  # of a sparse tensor: the axes of the dense block under each entry
    band: int = 0  # of a matrix that is read in bands: the rows in each


class Operand:
    __slots__ = (
        "_finite",
        "_layouts",
        "_nonzeros",
        "_ranked",
        "_summary",
        "_unblocked",
        "blocks",
        "copied_bytes",
        "kept",
        "numbering",
        "order",
        "pydata",
        "rent",
        "resident",
        "shape",
        "sparse",
        "storage",
        "views",
    )

    def __init__(self, storage: Storage, order: tuple[int, ...] | None = None, pydata: bool = False) -> None:
        self.storage = storage
        self.order = order  # the axis at each level, where that is not simply the same number
        self.shape = storage.shape if order is None else tuple(storage.shape[order.index(a)] for a in sorted(order))
        self.pydata = pydata
        self.sparse = bool(storage.tree)
        self.kept = False
        self.copied_bytes = 0  # taken by sorting the user's array for this call
        # The same pattern, holding each entry's position. It outlives the call, and so do its other layouts.
        self.numbering: Operand | None = None
        self.blocks: Operand | None = None  # of a `Tensor` that was made from BSR: the same, with its blocks whole
        self.views: dict[View, Storage] = {}
        self._layouts: dict[tuple[int, ...], Storage] = {}
        self._summary: Summary | None = None
        self._nonzeros: Summary | None = None
        self._finite: bool | None = None
        self._unblocked: Operand | None = None
        self._ranked: tuple[Operand, Array] | None = None
        self.resident: dict[str, Any] | None = None  # the future of its copy on each Dask client's workers
        self.rent = 0.0  # the predicted seconds of the steps that could use a layout which only many calls repay

    def __reduce__(self) -> tuple[Any, ...]:
        """Statistics and other layouts are made again where they are needed."""
        return Operand, (self.storage, self.order, self.pydata), (None, {"kept": self.kept})

    def __copy__(self) -> "Operand":
        """Unlike a pickle, it shares the statistics and the layouts."""
        twin = Operand(self.storage)
        for name in Operand.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

    def __sizeof__(self) -> int:
        """Dask weighs transfers and spills by it."""
        return self.storage.nbytes

    @property
    def dtype(self) -> np.dtype:
        """In the machine's byte order, which that of a foreign operand's values may not be."""
        dtype = self.storage.values.dtype
        return dtype if dtype.isnative else dtype.newbyteorder("=")

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, name_of(self.dtype), self.sparse)

    @property
    def foreign(self) -> bool:
        """Its storage is a user's dense array that kernels cannot read in place, so every view of it is a copy."""
        return is_foreign(self.storage.values)

    def is_fortran(self) -> bool:
        return bool(np.isfortran(self.storage.values))

    def read(self, view: View) -> Storage:
        storage = self.views.get(view)
        if storage is None:
            # Never replaced, even by another thread's, since a replay may hold its addresses.
            storage = self.views.setdefault(view, self._convert(view))
        return storage

    def _convert(self, view: View) -> Storage:
        if view.band:
            return bands.banded(self.read(view._replace(band=0)), view.band)
        if view.form in _PARTS:
            whole = self.read(view._replace(placement=(0, 1), form="as is"))
            return self.read(view._replace(placement=(0, 1))) if view.placement[0] else _PARTS[view.form](whole)
        if self.sparse and view.tail != len(self.shape) - len(self.storage.tree):
            if not view.tail:
                return self.unblocked().read(view)
            return convert.in_blocks(self.unblocked().read(view._replace(form="sorted", tail=0)), view.tail)
        storage = self._arranged(view.placement)
        values = storage.values
        if storage.tree:
            in_form = storage.ordered or view.form != "sorted"
        else:
            in_form = view.form != "nonzeros" and (flags := values.flags).c_contiguous and flags.aligned
        if in_form and values.dtype == view.dtype and view.dtype.char != "e":
            return storage
        for other, converted in list(self.views.items()):
            if other[1:] == view[1:] and self._arranged(other.placement) is storage:
                return converted
        if view.dtype != self.dtype:
            storage = convert.cast(storage, view.dtype)
        storage = convert.cast(storage, working_dtype(view.dtype))
        if view.form == "sorted":
            return convert.sort_fibres(storage)
        if storage.tree or view.form == "as is":
            return storage
        if view.form == "nonzeros":
            entries = convert.sparsify(storage, view.zero)
            entries.ones = view.dtype.kind == "b" and not view.zero
            return entries if entries.ones else with_ones_noted(entries)
        if storage.values.flags.c_contiguous or convert.fastest_axis(storage.values) in (None, len(storage.shape) - 1):
            return storage
        return Storage(storage.shape, (), convert.contiguous(storage.values))

    def _arranged(self, placement: tuple[int, ...]) -> Storage:
        storage = self._layouts.get(placement)
        if storage is None and self.numbering is not None:
            model, storage = self.numbering._arranged(placement), self.storage
            if model is not self.numbering.storage:
                storage = Storage(model.shape, model.tree, storage.values.take(model.values))
            self._layouts[placement] = storage
        elif storage is None:
            by_level = placement if self.order is None else tuple([placement[axis] for axis in self.order])
            storage = self._layouts[placement] = convert.arrange(self.storage, by_level)
        return storage

    def unblocked(self) -> "Operand":
        """A sparse tensor with every level in its tree."""
        if len(self.storage.tree) in (0, len(self.shape)):
            return self
        if self._unblocked is None:
            self._unblocked = Operand(convert.sparsify(self.storage, None), self.order)
        return self._unblocked

    def ranked(self) -> tuple["Operand", Array]:
        """A symmetric matrix relabelled by degree, with the old label of each new one."""
        if self._ranked is None:
            storage, order = halves.by_degree(self.storage)
            operand = Operand(storage)
            operand._layouts[1, 0] = storage
            self._ranked = operand, order
        return self._ranked

    def is_keyed(self) -> bool:
        return self.summary().keyed

    def is_symmetric(self) -> bool:
        """Transposing a symmetric matrix gives back its own storage."""
        square = len(self.storage.tree) == 2 and self.shape[0] == self.shape[1]
        return square and self._arranged((0, 1)) is self._arranged((1, 0))

    def cutting_order(self, axes: Collection[int]) -> tuple[int, ...]:
        """The axis at each level. A symmetric matrix that is to be cut by columns is read as its transpose."""
        order = self.order or tuple(range(len(self.shape)))
        symmetric = len(self.storage.tree) == 2 and self._summary is not None and self._summary.symmetric
        return order[::-1] if symmetric and order[0] not in axes else order

    def converted_bytes(self) -> int:
        """The memory that its other layouts and types hold."""
        own = self.storage
        others = [
            *self._layouts.values(),
            *self.views.values(),
            *([self._unblocked.storage] if self._unblocked else []),
            *([self._ranked[0].storage] if self._ranked else []),
        ]
        made = {id(s): s for s in others if s is not own}.values()
        total = 0
        for storage in made:
            if storage.tree and storage.tree is not own.tree:
                total += storage.nbytes
            elif not np.may_share_memory(storage.values, own.values):
                total += storage.values.nbytes
        return total

    def is_finite(self) -> bool:
        if self._finite is None:
            values = self.storage.values
            self._finite = values.dtype.kind not in "fc" or all(np.isfinite(chunk).all() for chunk in self.chunks())
        return self._finite

    def chunks(self) -> Iterator[Array]:
        """The values, in parts small enough that a test of them all takes no memory to speak of."""
        values = self.storage.values
        if values.size <= _CHUNK:
            yield values
            return
        for chunk in np.nditer(values, ["external_loop", "buffered"], buffersize=_CHUNK):
            yield np.asarray(chunk)
            release_pages(self.storage)

    def summary(self, count_zeros: bool = False, zero: float = 0) -> Summary:
        """Dense tensors are taken to be full, except vectors where `count_zeros` asks for a look."""
        storage = self.storage
        if count_zeros and not storage.tree and len(self.shape) == 1:
            if self._nonzeros is None or self._nonzeros.zero != zero:
                entries = Storage(self.shape, (), storage.values != zero) if zero else storage
                nnz, source = int(np.count_nonzero(entries.values)), _Pattern(entries, None, {})
                self._nonzeros = Summary(
                    self.shape, nnz, self.dtype, (0,), dense_levels(1), source=source, kept=self.kept, zero=zero
                )
            return self._nonzeros
        if self._summary is None:
            self._summary = self._summarise()
        return self._summary

    def _summarise(self) -> Summary:
        storage, dtype = self.storage, self.dtype
        if not storage.tree:
            strides = storage.values.strides
            order = tuple(
                sorted(range(len(strides)), key=lambda a: -abs(strides[a]) if self.shape[a] > 1 else -math.inf)
            )
            return Summary(self.shape, storage.values.size, dtype, order, dense_levels(len(order)), kept=self.kept)
        return Summary(
            self.shape,
            storage.values.size,
            dtype,
            self.order or tuple(range(len(self.shape))),
            Levels(len(storage.tree), len(self.shape) - len(storage.tree), storage.tree[0] is None),
            source=_Pattern(storage, self.order, self._layouts),
            kept=self.kept or self.numbering is not None,
            ones=storage.ones,
        )

    def bucket(self, count_zeros: bool, zero: float = 0) -> Hashable:
        """Decides the plan as `Summary.bucket` does, but is quicker for the small operands of quick calls."""
        values = self.storage.values
        if not self.storage.tree:
            if count_zeros and values.ndim == 1:
                return self.shape, values.dtype, count_nonzeros(values, zero).bit_length()
            return self.shape, values.dtype, values.strides
        if len(values) <= SKEWLESS_ENTRIES:
            return self.shape, values.dtype, self.order, self.pydata, len(values).bit_length()
        return self.shape, self.pydata, self.summary().bucket


def count_nonzeros(values: Array, zero: float) -> int:
    """In a semiring that has this zero."""
    return int(np.count_nonzero(values != zero if zero else values))


def converted_bytes(operands: Sequence[Operand]) -> int:
    return sum([operand.converted_bytes() for operand in set(operands)])


class _Pattern:
    """What an operand's statistics may scan. It shares the layouts but not the operand, to avoid a cycle."""

    def __init__(
        self, storage: Storage, order: tuple[int, ...] | None, layouts: dict[tuple[int, ...], Storage]
    ) -> None:
        self._storage = storage
        self._order = order or tuple(range(len(storage.shape)))
        self._layouts = layouts

    def _arranged(self, order: tuple[int, ...]) -> Storage:
        if not self._storage.tree:
            self._storage = convert.sparsify(self._storage, 0)
        placement = tuple(order.index(axis) for axis in range(len(order)))
        if placement not in self._layouts:
            self._layouts[placement] = convert.arrange(self._storage, tuple(placement[a] for a in self._order))
        return self._layouts[placement]

    def tree(self, order: tuple[int, ...]) -> Tree:
        return self._arranged(order).tree

    def is_symmetric(self) -> bool:
        return self._arranged((0, 1)) is self._arranged((1, 0))

    def is_binary(self) -> bool:
        values = self._storage.values
        return self._storage.ones or bool(((values == 0) | (values == 1)).all())
