"""Random smooth programs, each a function of its operands that runs on lazy arrays and on NumPy's."""

import random

import numpy as np
import scipy.special

import optimizer
from tests.arrays import densified, is_sparse, to_format

FORMATS = ("dense", "dense", "fortran", "coo", "csr", "csc", "tensor")


def either(name, otherwise):
    return lambda x, *rest, **options: (
        otherwise if isinstance(x, np.ndarray | np.generic) else getattr(optimizer, name)
    )(x, *rest, **options)


softmax, logsumexp = either("softmax", scipy.special.softmax), either("logsumexp", scipy.special.logsumexp)


def top_two(x, axis):
    if isinstance(x, np.ndarray):
        return np.moveaxis(np.sort(np.moveaxis(x, axis, -1))[..., :-3:-1], -1, axis)
    return optimizer.top_k(x, 2, axis)[0]


UNARY = [
    np.tanh,
    np.sin,
    np.negative,
    np.square,
    np.arctan,
    lambda x: np.exp(np.tanh(x)),
    lambda x: np.log1p(x * x),
    lambda x: np.sqrt(x * x + 1),
    lambda x: (x * x + 1) ** -1.5,
    lambda x: np.clip(x, -0.31, 0.43),
    lambda x: np.maximum(x, 0.123),
    lambda x: np.where(x > 0.2, x, 0),
    lambda x: x + 1,
    lambda x: x / 3,
]
BINARY = [np.add, np.subtract, np.multiply, np.multiply, np.multiply, np.logaddexp, lambda x, y: x / (y * y + 1)]
FOLDS = [np.sum, np.sum, np.sum, np.mean, np.var, np.max, np.min, np.prod, logsumexp]
ALONG = [softmax, np.cumsum, np.cumprod, np.flip]


class Program:
    def __init__(self, seed, shape=None):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.sizes = self.random.choice([[3], [3, 4], [2, 3], [1, 3]])
        self.dense, self.forms, self._grown = [], [], []
        self.shape = self._shape() if shape is None else shape
        self._function = self._tree(self.shape, self.random.randint(1, 4))
        self.operands = [to_format(array, form) for array, form in zip(self.dense, self.forms, strict=True)]
        self.lazies = list(map(optimizer.lazy, self.operands))

    def __call__(self, arrays):
        return self._function(list(arrays), {})

    def direction(self):
        """For each operand, a random way in which it can move."""
        return [
            self.rng.normal(size=array.shape) * (array != 0 if is_sparse(form, array) else 1)
            for array, form in zip(self.dense, self.forms, strict=True)
        ]

    def slope(self, function, direction, step=1e-6):
        ahead, behind = ([x + h * t for x, t in zip(self.dense, direction, strict=True)] for h in (step, -step))
        return (function(ahead) - function(behind)) / (2 * step)

    def _shape(self):
        return tuple(self.random.choice(self.sizes) for _ in range(self.random.choice([0, 1, 2, 2, 3])))

    def _tree(self, shape, depth):
        twins = [function for own, function in self._grown if own == shape]
        if twins and self.random.random() < 0.3:
            return self.random.choice(twins)
        moves = [self._binary] * 3 + [self._unary, self._fold, self._einsum] * 2 + [self._along, self._moved]
        function, below = self.random.choice(moves)(shape) if depth else (self._leaf(shape), None)
        parts = [self._tree(own, self.random.choice([depth - 1, depth - 1, 0])) for own in below or ()]

        def value(arrays, known):
            if value not in known:
                known[value] = function(*[part(arrays, known) for part in parts]) if parts else function(arrays)
            return known[value]

        self._grown.append((shape, value))
        return value

    def _leaf(self, shape):
        number, form = len(self.dense), self.random.choice(FORMATS)
        values = self.rng.normal(size=shape) * (self.rng.random(shape) < (1 if form in FORMATS[:3] else 0.6))
        self.dense.append(np.asarray(values if shape else self.rng.normal()))
        self.forms.append(form)
        return lambda arrays: arrays[number]

    def _unary(self, shape):
        return self.random.choice(UNARY), [shape]

    def _binary(self, shape):
        narrow = tuple(size if self.random.random() < 0.7 else 1 for size in shape)
        return self.random.choice(BINARY), self.random.sample([shape, narrow[self.random.random() < 0.2 :]], 2)

    def _fold(self, shape):
        if len(shape) > 2:
            return self._unary(shape)
        inner, fold = len(shape) + self.random.choice([1, 1, 2]), self.random.choice(FOLDS)
        axes, kept = tuple(self.random.sample(range(inner), inner - len(shape))), iter(shape)
        sizes = tuple(self.random.choice(self.sizes) if axis in axes else next(kept) for axis in range(inner))
        return lambda x: fold(x, axis=axes), [sizes]

    def _einsum(self, shape):
        output = "abcd"[: len(shape)]
        sizes = dict(zip(output, shape, strict=True)) | {label: self.random.choice(self.sizes) for label in "xy"}
        count = self.random.choice([1, 2, 2, 2, 3, 5, 6])
        terms = ["".join(self.random.choices(list(sizes), k=self.random.choice([1, 2, 2]))) for _ in range(count)]
        terms[0] += "".join(label for label in output if label not in "".join(terms))
        if len(terms[0]) > 4:
            return self._unary(shape)
        subscripts = f"{','.join(terms)}->{output}"
        return lambda *xs: np.einsum(subscripts, *xs), [tuple(map(sizes.get, term)) for term in terms]

    def _along(self, shape):
        if not shape:
            return self._fold(shape)
        axis, function = self.random.randrange(len(shape)), self.random.choice(ALONG)
        if shape[axis] == 2:
            return lambda x: top_two(x, axis), [(*shape[:axis], 3, *shape[axis + 1 :])]
        return lambda x: function(x, axis=axis), [shape]

    def _moved(self, shape):
        axis, kind = self.random.randrange(len(shape) or 1), self.random.randrange(5)
        before, after = shape[:axis], shape[axis + 1 :]
        if not shape:
            return lambda x: x[1], [(3,)]
        if kind == 0:
            return lambda x: x[(slice(None),) * axis + (slice(1, None, 2),)], [(*before, 2 * shape[axis], *after)]
        if kind == 1 and shape[axis] > 1:
            return lambda *xs: np.concatenate(xs, axis), [(*before, n, *after) for n in (1, shape[axis] - 1)]
        if kind == 2 and len(shape) > 1:
            return np.tril, [shape]
        return (lambda x: x.T, [shape[::-1]]) if kind == 3 else (lambda x: x.reshape(shape), [shape[::-1]])


def assert_near(found, expected, digits=5):
    expected = np.asarray(expected)
    scale = 10.0**-digits * (1 + np.abs(expected).max(initial=0))
    np.testing.assert_allclose(densified(found), expected, rtol=0, atol=scale, strict=True)
