"""Random expression trees, each built twice: from lazy arrays, and by NumPy from the dense ones."""

import operator
import random
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import optimizer
from optimizer._planner.costs import Costs
from tests.arrays import FORMATS, densified, small_values, to_format

_ARITHMETIC = [operator.mul] * 4 + [operator.add, operator.sub] * 2
_COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


class Pair(NamedTuple):
    lazy: Any
    dense: Any

    def both(self, function):
        """`function` takes a namespace and an array."""
        return Pair(function(optimizer, self.lazy), function(np, self.dense))


class Forest:
    """With `exact`, values stay small whole numbers, so that comparisons do not depend on rounding."""

    def __init__(self, seed, dtypes, exact=True):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.sizes = self.random.choice([[4], [3, 4], [3, 4], [2, 3, 5], [1, 3], [0, 2, 3]])
        self.dtypes = self.random.sample(dtypes, self.random.choice([1, 1, 2]) if len(dtypes) > 1 else 1)
        self.exact = exact
        self.grown = []

    def shape(self, least=0):
        return tuple(self.random.choice(self.sizes) for _ in range(max(least, self.random.choice([0, 1, 2, 2, 2, 3]))))

    def tree(self, shape, depth):
        twins = [pair for pair in self.grown if np.shape(pair.dense) == shape]
        if twins and self.random.random() < 0.25:
            return self.random.choice(twins)
        moves = [self._binary] * 4 + [self._number, self._unary, self._fold, self._fold, self._product, self._view]
        pair = self.random.choice(moves)(shape, depth - 1) if depth else self._leaf(shape)
        assert (pair.lazy.shape, pair.lazy.dtype) == (shape, pair.dense.dtype)
        self.grown.append(pair)
        return pair

    def _leaf(self, shape):
        dense = small_values(self.rng, shape, self.random.choice(self.dtypes), self.random.choice([0.1, 0.4, 0.9]))
        return Pair(optimizer.lazy(to_format(dense, self.random.choice(FORMATS))), dense)

    def _below(self, shape, depth):
        return self.tree(shape, self.random.choice([depth, depth, 0]))

    def _binary(self, shape, depth):
        choice = self.random.random()
        narrow = tuple(size if choice < 0.6 or self.random.random() < 0.6 else 1 for size in shape)
        wide = tuple(1 if size == other and choice > 0.85 else size for size, other in zip(shape, narrow, strict=True))
        pairs = [self._below(wide, depth), self._below(narrow[1:] if narrow[:1] == (1,) else narrow, depth)]
        self.random.shuffle(pairs)
        return self._combined(*pairs)

    def _number(self, shape, depth):
        number = self.random.choice([0, 1, 2, 3, 0.5, -1.0, True])
        pairs = [self._below(shape, depth), Pair(number, number)]
        self.random.shuffle(pairs)
        return self._combined(*pairs)

    def _combined(self, left, right):
        kind = np.result_type(left.dense, right.dense).kind
        choice = self.random.random()
        if choice < 0.12 and kind != "c" and self.exact:
            function = self.random.choice(_COMPARISONS)
        elif choice < 0.25 and kind != "c":
            name = self.random.choice(["maximum", "minimum"])
            return Pair(getattr(optimizer, name)(left.lazy, right.lazy), getattr(np, name)(left.dense, right.dense))
        else:
            function = self.random.choice([operator.mul, operator.add] if kind == "b" else _ARITHMETIC)
        return Pair(function(left.lazy, right.lazy), function(left.dense, right.dense))

    def _unary(self, shape, depth):
        pair = self._below(shape, depth)
        divisor = 2.0 ** self.rng.integers(-1, 2, shape[self.random.randint(0, len(shape)) :])
        exponent = self.random.choice([0, 2, 2, 2, 3])
        functions = [lambda xp, x: x / divisor, lambda xp, x: x / 2]
        if pair.dense.dtype != bool:
            functions += [lambda xp, x: -x, lambda xp, x: x**exponent, lambda xp, x: x**2]
        if pair.dense.dtype.kind != "c":
            functions += [lambda xp, x: abs(x)]
        if not self.exact:
            functions += [
                lambda xp, x: xp.exp(xp.minimum(x, 1)),
                lambda xp, x: xp.exp(-abs(x)),
                lambda xp, x: xp.log(abs(x) + 2),
                lambda xp, x: xp.sqrt(x * x + 1),
                lambda xp, x: (x * x + 1) ** -2,
            ]
        return pair.both(self.random.choice(functions))

    def _fold(self, shape, depth):
        if len(shape) > 2:
            return self._binary(shape, depth)
        inner = len(shape) + self.random.choice([1, 1, 2])
        axes = tuple(self.random.sample(range(inner), inner - len(shape)))
        kept = iter(shape)
        sizes = tuple(self.random.choice(self.sizes) if axis in axes else next(kept) for axis in range(inner))
        pair = self._below(sizes, depth)
        names = ["sum"] * 4 + ["any"] * self.exact + ["max", "min"] * (0 not in sizes and pair.dense.dtype.kind != "c")
        name = self.random.choice(names)
        return pair.both(lambda xp, x: getattr(xp, name)(x, axis=axes))

    def _product(self, shape, depth):
        inner, cut = self.random.choice(self.sizes), self.random.randint(0, len(shape))
        if len(shape) == 2 and self.random.random() < 0.6:
            left, right = self._below((shape[0], inner), depth), self._below((inner, shape[1]), depth)
            return Pair(left.lazy @ right.lazy, left.dense @ right.dense)
        left, right = self._below((*shape[:cut], inner), depth), self._below((inner, *shape[cut:]), depth)
        if self.random.random() < 0.5:
            return Pair(optimizer.tensordot(left.lazy, right.lazy, 1), np.tensordot(left.dense, right.dense, 1))
        output = "abcdef"[: len(shape)]
        subscripts = f"{output[:cut]}z,z{output[cut:]}->{output}"
        return Pair(optimizer.einsum(subscripts, left.lazy, right.lazy), np.einsum(subscripts, left.dense, right.dense))

    def _view(self, shape, depth):
        if 1 in shape:
            at = shape.index(1)
            return self._below(shape[:at] + shape[at + 1 :], depth).both(lambda xp, x: x[(slice(None),) * at + (None,)])
        order = self.random.sample(range(len(shape)), len(shape))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        return self._below(source, depth).both(lambda xp, x: xp.permute_dims(x, order))


@contextmanager
def whimsical_costs(seed):
    """Small tensors gain nothing from rewrites, so random prices are what makes the optimizer use them."""
    prices, fragment_of = random.Random(seed), Costs._fragment

    def whimsical(self, node):
        fragment = fragment_of(self, node)
        seconds = 10 ** (prices.uniform(-16, -14) + len(node.sizes) + len(fragment.leaves) / 2)
        return fragment._replace(plans=[plan._replace(seconds=seconds) for plan in fragment.plans], casting_seconds=0)

    with mock.patch.object(Costs, "_fragment", whimsical):
        yield


def assert_same(result, expected):
    values = np.asarray(densified(result))
    assert (values.shape, values.dtype) == (np.shape(expected), expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = float(np.finfo(expected.dtype).eps) ** 0.5
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(values, expected)
