"""Maps and folds over stored values, by NumPy's ufuncs. What a tensor does not store is carried as one number."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Tree, coordinates_of, sort_rows
from optimizer._formats.storage import Storage, from_coordinates, grow_tree
from optimizer._programs.nodes import FOLDS, Labels, Node, absorbing, apply, has_one_fill, whole_number
from optimizer._tensors.operand import Operand

# Coordinates, sort keys and positions, while a pattern is built.
_BYTES_PER_ENTRY = 64


class Value(NamedTuple):
    """A sparse one has every level in its tree, and sorted."""

    operand: Operand
    fill: Any = None

    @property
    def stored(self) -> Array:
        return self.operand.storage.values

    def levels(self, axes: Labels) -> Labels:
        return axes if self.operand.order is None else tuple([axes[axis] for axis in self.operand.order])


def dense_value(array: Any) -> Value:
    array = np.asarray(array)
    return Value(Operand(Storage(array.shape, (), array)))


class _Pattern:
    """The cells on which a map is evaluated. `levels` holds the index at each level of the tree."""

    def __init__(self, storage: Storage, levels: Labels) -> None:
        self.storage = storage
        self.levels = levels

    @cached_property
    def columns(self) -> dict[int, Array]:
        return dict(zip(self.levels, coordinates_of(self.storage.tree), strict=True))

    def is_that_of(self, value: Value, axes: Labels) -> bool:
        return value.levels(axes) == self.levels and _same_tree(value.operand.storage.tree, self.storage.tree)

    def gather(self, value: Value, axes: Labels) -> tuple[Array, Array | None]:
        """The value in each cell, and, unless it is so everywhere, whether it is stored."""
        tree = value.operand.storage.tree
        if not axes or self.is_that_of(value, axes):
            return value.stored, None
        if not tree:
            return value.stored[tuple([self.columns[index] for index in axes])], None
        positions = np.zeros(len(self.storage.values), np.int64)
        for level, index in zip(tree, value.levels(axes), strict=True):
            column = self.columns[index]
            positions = column if level is None else np.where(positions < 0, -1, level.locate(positions, column))
        return _picked(value, positions), positions >= 0

    def holding(self, values: Array, fill: Any, keep: Array | None = None) -> Value:
        shape, tree = self.storage.shape, self.storage.tree
        if values.shape != self.storage.values.shape:
            values = np.full(self.storage.values.shape, values)
        if keep is not None and not keep.all():
            tree, values = grow_tree(shape, [column[keep] for column in self.columns.values()]), values[keep]
        order = None if self.levels == tuple(range(len(shape))) else self.levels
        return Value(Operand(Storage(shape, tree, values), order), fill)


def _picked(value: Value, positions: Array) -> Array:
    """Position -1 gives the fill value."""
    return np.append(value.stored, value.stored.dtype.type(value.fill))[positions]


def _same_tree(first: Tree, second: Tree) -> bool:
    return len(first) == len(second) and all(
        a is b or (a and b and np.array_equal(a.pos, b.pos) and np.array_equal(a.crd, b.crd))
        for a, b in zip(first, second, strict=True)
    )


class Evaluator:
    """`require(bytes, what)` refuses an allocation that is too large."""

    def __init__(self, require: Any) -> None:
        self._require = require

    def densified(self, value: Value) -> Array:
        operand = value.operand
        if not operand.storage.tree:
            return value.stored
        self._require(math.prod(operand.shape) * value.stored.itemsize, f"a dense tensor of shape {operand.shape}")
        dense = convert.densify(operand.storage, value.fill)
        return dense if operand.order is None else dense.transpose(np.argsort(operand.order))

    def evaluate(self, node: Node, values: Sequence[Value]) -> Value:
        if node.op == "fill":
            return dense_value(values[0].fill)
        with np.errstate(all="ignore"):
            if node.op == "fold":
                result = self._fold(node, values[0])
            elif node.op == "mask" or absorbing(node.name, node.args):
                result = self._masked(node, values)
            elif has_one_fill(node.args):
                result = self._united(node, values)
            else:
                result = self._dense(node, values)
        return dense_value(self.densified(result)) if node.kind == "dense" and result.operand.storage.tree else result

    def _dense(self, node: Node, values: Sequence[Value]) -> Value:
        self._require(math.prod(node.shape) * node.dtype.itemsize, f"a dense tensor of shape {node.shape}")
        arrays = []
        for value, (_, axes) in zip(values, node.args, strict=True):
            array = self.densified(value)
            if axes and axes != tuple(range(node.ndim)):
                window = tuple([slice(None) if index in axes else None for index in range(node.ndim)])
                array = array.transpose(sorted(range(len(axes)), key=axes.__getitem__))[window]
            arrays.append(array)
        result = apply(node.name, node.dtype, arrays)
        return dense_value(result if result.shape == node.shape else np.broadcast_to(result, node.shape).copy())

    def _spread(self, node: Node, value: Value, axes: Labels) -> _Pattern:
        """The value's entries, repeated along the node's other axes."""
        storage, levels = value.operand.storage, value.levels(axes)
        others = [index for index in range(node.ndim) if index not in axes]
        if not others:
            return _Pattern(storage, levels)
        sizes = tuple(node.sizes[index] for index in others)
        entries, repeats = len(value.stored), math.prod(sizes)
        self._require((entries + 1) * repeats * _BYTES_PER_ENTRY, f"a sparse tensor of {entries * repeats:,} entries")
        columns = [np.repeat(column, repeats) for column in coordinates_of(storage.tree)]
        columns += [np.tile(column.ravel(), entries) for column in np.indices(sizes)]
        shape = storage.shape + sizes
        return _Pattern(Storage(shape, grow_tree(shape, columns), np.repeat(value.stored, repeats)), (*levels, *others))

    def _masked(self, node: Node, values: Sequence[Value]) -> Value:
        pairs = list(zip(node.args, values, strict=True))
        if node.op == "mask":
            factors, (driver, driving) = [], pairs.pop(0)
        else:
            factors = absorbing(node.name, node.args)
            driver, driving = min(
                (p for p in pairs if p[0] in factors), key=lambda p: (-len(p[0].axes), p[1].stored.size)
            )
        pattern, keep, arrays = self._spread(node, driving, driver.axes), None, []
        for arg, value in pairs:
            array, found = (pattern.storage.values, None) if arg == driver else pattern.gather(value, arg.axes)
            arrays.append(array)
            if found is not None and arg in factors:
                keep = found
        return pattern.holding(apply(node.name, node.dtype, arrays), node.dtype.type(0), keep)

    def _united(self, node: Node, values: Sequence[Value]) -> Value:
        fills = [value.fill if axes else value.stored for value, (_, axes) in zip(values, node.args, strict=True)]
        spread = {n: self._spread(node, values[n], axes) for n, (_, axes) in enumerate(node.args) if axes}
        arrays = [spread[n].storage.values if n in spread else value.stored for n, value in enumerate(values)]
        pattern, *others = spread.values()
        if others and not (
            others[0].levels == pattern.levels and _same_tree(others[0].storage.tree, pattern.storage.tree)
        ):
            counts = len(arrays[0]), len(arrays[1])
            self._require(sum(counts) * _BYTES_PER_ENTRY, f"a sparse tensor of {sum(counts):,} entries")
            # Each entry carries its position in one side as a real part, or in the other as an imaginary part.
            tags = np.concatenate([np.arange(1, counts[0] + 1), np.arange(1, counts[1] + 1) * 1j])
            columns = [np.concatenate([pattern.columns[x], others[0].columns[x]]) for x in pattern.levels]
            pattern = _Pattern(from_coordinates(pattern.storage.shape, columns, tags), pattern.levels)
            tags = pattern.storage.values
            arrays = [
                np.insert(array, 0, fill)[positions.astype(np.int64)]
                for array, fill, positions in zip(arrays, fills, (tags.real, tags.imag), strict=True)
            ]
        return pattern.holding(
            apply(node.name, node.dtype, arrays), np.asarray(apply(node.name, node.dtype, fills))[()]
        )

    def _fold(self, node: Node, value: Value) -> Value:
        fold, axes, dtype = FOLDS[node.name], node.args[0].axes, node.dtype
        stored = value.stored if value.stored.dtype == dtype else apply("cast", dtype, [value.stored])
        if not value.operand.storage.tree:
            over = tuple([axis for axis, index in enumerate(axes) if index >= node.ndim])
            result = np.asarray(fold.reduce(stored, axis=over, dtype=dtype))
            return dense_value(result.transpose(np.argsort([index for index in axes if index < node.ndim])))

        columns = _Pattern(value.operand.storage, value.levels(axes)).columns
        kept = [columns[index] for index in range(node.ndim)]
        permutation, starts = sort_rows(kept, node.shape) if kept else (None, np.arange(min(len(stored), 1)))
        totals = fold.reduceat(stored if permutation is None else stored[permutation], starts, dtype=dtype)
        counts, cells = np.diff(starts, append=len(stored)), math.prod(node.sizes[node.ndim :])
        unstored = fill = apply("cast", dtype, [value.fill])[()]
        if node.name == "sum":
            # Half-precision counts would overflow before the sum does.
            wide = np.dtype(np.float64) if dtype.kind in "fc" else dtype
            missing = True if dtype.kind == "b" else whole_number(cells, wide) - counts.astype(wide)
            unstored = (fill * missing).astype(dtype)
            fill = dtype.type(fill * whole_number(cells, wide) if cells else 0)
        totals = np.where(counts < min(cells, 2**62), fold(totals, unstored), totals)
        if not kept:
            return dense_value(totals[0] if len(totals) else fill)
        rows = starts if permutation is None else permutation[starts]
        return Value(Operand(Storage(node.shape, grow_tree(node.shape, [c[rows] for c in kept]), totals)), fill)
