"""Random programs on ill-conditioned data. NumPy evaluates each in float64, beside a bound on its rounding error.

The bound is that of a running error analysis of the program as written (Higham, Accuracy and Stability of Numerical
Algorithms, section 3.3), in the precision of its operands. A rewrite that cancels exceeds it by orders of magnitude.
"""

import random
from typing import Any, NamedTuple

import numpy as np

import optimizer
from tests.arrays import to_format

# The manual lets a rewritten sum of doubles keep ten digits.
_REWRITTEN = 2.0**-32


class Bounded(NamedTuple):
    lazy: Any
    value: np.ndarray
    error: np.ndarray

    def viewed(self, view):
        return Bounded(*map(view, self))


class Grower:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice([np.float32, np.float64])
        self.unit = float(np.finfo(self.dtype).eps)
        self.offset = self.random.choice([1e3, 1e4] if self.dtype is np.float32 else [1e3, 1e7, 1e9])
        self.sizes = self.random.choice([[3, 5], [7, 50], [52], [20, 64]])

    def program(self):
        shape = tuple(self.random.choice(self.sizes) for _ in range(2))
        matrix = self.matrix(shape, self.random.randint(1, 3))
        axis = self.random.choice([0, 1, (0, 1), ()])
        return matrix if axis == () else self.random.choice([self.sum, self.sum, self.max])(matrix, axis)

    def matrix(self, shape, depth):
        if not depth:
            return self.leaf(shape)
        moves = [self.centred, self.residual, self.distances, self.product, self.function, self.pair, self.scaled]
        moves.append(self.power_of_product)
        return self.random.choice(moves)(shape, depth - 1)

    def leaf(self, shape, like=None):
        """Far from zero against their spread, or a hair from `like`, or mostly unstored."""
        kind = self.random.choice(["offset", "offset", "plain", "sparse", "sparse"])
        values = self.rng.standard_normal(shape) + self.offset * (kind != "plain") * (self.random.random() < 0.8)
        if like is not None:
            values = like * (1 + self.rng.standard_normal(shape) / self.offset)
        elif kind == "sparse":
            values *= self.rng.random(shape) < self.random.choice([0.02, 0.3, 0.98])
        values = values.astype(self.dtype)
        form = self.random.choice(["csr", "csc", "coo", "tensor"] if kind == "sparse" else ["dense", "fortran"])
        return Bounded(optimizer.lazy(to_format(values, form)), values.astype(float), np.zeros(shape))

    def centred(self, shape, depth):
        matrix, axis = self.matrix(shape, depth), self.random.choice([0, 1])
        means = matrix.value.mean(axis=axis, keepdims=True).astype(self.dtype)
        given = Bounded(optimizer.lazy(means), means.astype(float), np.zeros(means.shape))
        return self.maybe_squared(self.minus(matrix, given))

    def residual(self, shape, depth):
        model = self.product(shape, depth)
        return self.maybe_squared(self.minus(self.leaf(shape, like=model.value), model))

    def distances(self, shape, depth):
        inner = self.random.choice(self.sizes)
        left = self.matrix((shape[0], inner), depth)
        right = left if shape[0] == shape[1] else self.leaf((shape[1], inner), np.resize(left.value, (shape[1], inner)))
        gaps = self.minus(left.viewed(lambda x: x[:, None]), right.viewed(lambda x: x[None]))
        return self.sum(self.times(gaps, gaps) if self.random.random() < 0.8 else self.magnitude(gaps), 2)

    def product(self, shape, depth):
        inner = self.random.choice(self.sizes)
        left, right = self.matrix((shape[0], inner), depth), self.leaf((inner, shape[1]))
        if self.random.random() < 0.4:  # contrasts, whose columns sum to zero, so that the product cancels
            values = (right.value - right.value.mean(axis=0)).astype(self.dtype)
            right = Bounded(optimizer.lazy(values), values.astype(float), right.error)
        terms = self.times(left.viewed(lambda x: x[:, :, None]), right.viewed(lambda x: x[None]))
        return self.sum(terms, 1)._replace(lazy=left.lazy @ right.lazy)

    def power_of_product(self, shape, depth):
        first = self.product(shape, depth)
        second = self.times(first, self.random.choice([first, first, self.product(shape, 0)]))
        return self.times(second, first) if self.random.random() < 0.2 else second

    def function(self, shape, depth):
        x = self.magnitude(self.matrix(shape, depth))
        low = np.maximum(x.value - x.error, 0)
        function = self.random.choice(
            [lambda xp, x: xp.sqrt(x), lambda xp, x: xp.exp(-x), lambda xp, x: xp.minimum(x - 1, 10)]
        )
        value = function(np, x.value)
        spread = np.maximum(abs(function(np, low) - value), abs(function(np, x.value + x.error) - value))
        return self.rounded(function(optimizer, x.lazy), value, spread + 2 * self.unit * abs(value))

    def pair(self, shape, depth):
        left, right = self.matrix(shape, depth), self.matrix(shape[::-1], 0).viewed(lambda x: x.T)
        return self.random.choice([self.minus, self.times])(left, right)

    def scaled(self, shape, depth):
        x, scale = self.matrix(shape, depth), self.rng.uniform(0.5, 3, shape[1]).astype(self.dtype)
        return self.rounded(x.lazy / scale, x.value / scale, x.error / scale)

    def maybe_squared(self, x):
        return self.times(x, x) if self.random.random() < 0.7 else x

    def minus(self, x, y):
        return self.rounded(x.lazy - y.lazy, x.value - y.value, x.error + y.error)

    def times(self, x, y):
        error = abs(x.value) * y.error + abs(y.value) * x.error + x.error * y.error
        return self.rounded(x.lazy * y.lazy, x.value * y.value, error)

    def magnitude(self, x):
        return Bounded(abs(x.lazy), abs(x.value), x.error)

    def sum(self, x, axis):
        value = x.value.sum(axis=axis)
        terms = x.value.size / np.size(value)
        adding = terms**0.5 * self.unit * abs(x.value).sum(axis=axis)
        return self.rounded(x.lazy.sum(axis=axis), value, x.error.sum(axis=axis) + adding + _REWRITTEN * abs(value))

    def max(self, x, axis):
        return Bounded(x.lazy.max(axis=axis), x.value.max(axis=axis), x.error.max(axis=axis))

    def rounded(self, lazy, value, error):
        return Bounded(lazy, value, error + self.unit * abs(value) + np.finfo(self.dtype).tiny)
