"""Small random graphs and patterns, and their sums by visiting every tuple."""

import functools
import itertools
import operator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from optimizer._logical.semirings import SEMIRINGS

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Case(NamedTuple):
    terms: list
    output: str
    operands: list
    semiring: str

    @property
    def subscripts(self):
        return ",".join(self.terms) + "->" + self.output

    @property
    def labels(self):
        return sorted(set("".join(self.terms)))

    def text(self, conditions):
        names = {id(operand): f"T{n}" for n, operand in enumerate(self.operands)}
        factors = [f"{names[id(x)]}[{','.join(term)}]" for x, term in zip(self.operands, self.terms, strict=True)]
        product = " * ".join(factors + [f"[{' '.join(condition)}]" for condition in conditions])
        summed = [label for label in self.labels if label not in self.output]
        program = f"y[{','.join(self.output)}] = " + f"sum[{','.join(summed)}] " * bool(summed) + product
        return program, {names[id(operand)]: operand for operand in self.operands}

    def value(self, conditions=()):
        semiring, labels, size = SEMIRINGS[self.semiring], self.labels, self.operands[0].shape[0]
        grid = dict(zip(labels, np.indices((size,) * len(labels)), strict=True))
        counts, factors = np.ones((size,) * len(labels), bool), []
        for term, operand in zip(self.terms, self.operands, strict=True):
            dense, cells = operand.toarray() if sp.issparse(operand) else operand, tuple(map(grid.get, term))
            counts &= dense[cells] != 0 if sp.issparse(operand) else True
            factors.append(dense[cells])
        for left, symbol, right in conditions:
            counts &= COMPARISONS[symbol](grid[left], grid[right])
        terms = np.where(counts, functools.reduce(semiring.multiply, factors), semiring.zero)
        kept = terms.transpose(list(map(labels.index, [*self.output, *sorted(set(labels) - set(self.output))])))
        return semiring.add.reduce(kept.reshape(*kept.shape[: len(self.output)], -1), axis=-1)


def unequal(labels):
    return [(left, "!=", right) for left, right in itertools.combinations(labels, 2)]


def graph(rng, size, directed, loops, dtype, weighted):
    weights = rng.integers(1, 4, (size, size)) if weighted else 1
    dense = (rng.random((size, size)) < 0.65) * weights
    dense = dense if directed else np.triu(dense) + np.triu(dense, 1).T
    return sp.csr_array((dense if loops else dense - np.diag(dense.diagonal())).astype(dtype))


def random_case(seed, cliques=False):
    """With `cliques`, most vertices are joined, and most edges are one graph's."""
    rng = np.random.default_rng(seed)
    size, labels = int(rng.integers(4, 8)), "abcde"[: rng.integers(2, 6)]
    semiring = str(rng.choice(["plus_times"] * 8 + list(SEMIRINGS)))
    dtype = rng.choice(["int64", "float64", "float32"]) if semiring == "plus_times" else float
    flags = rng.random((2, 3)) < [0.1 if cliques else 0.4, 0.4, 0.5]
    graphs = [graph(rng, size, directed, loops, dtype, weighted) for directed, loops, weighted in flags]
    if not cliques and rng.random() < 0.2:
        graphs[1] = graphs[1].toarray()
    pairs = [a + b for a, b in itertools.combinations(labels, 2) if rng.random() < (0.93 if cliques else 0.5)]
    terms = [pair[:: rng.choice([1, -1])] for pair in pairs or ["ab"]]
    operands = [graphs[int(rng.random() < (0.03 if cliques else 0.2))] for _ in terms]
    if rng.random() < 0.15:
        terms, operands = terms * 2, operands + [graphs[1]] * len(terms)
    if rng.random() < 0.5:
        colours = rng.integers(2, size=size)
        masks = [(colours == colour).astype(dtype) * rng.integers(1, 3) for colour in (0, 1)]
        masks = [sp.coo_array(mask) for mask in masks] if rng.random() < 0.5 else masks
        terms += labels
        operands += [masks[int(rng.random() < (0.1 if cliques else 0.5))] for _ in labels]
    used = sorted(set("".join(terms)))
    return Case(terms, "".join(rng.permutation(used)[: rng.choice([0, 0, 0, 1, 1, 2])]), operands, semiring)


def assert_same(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), 1e-5, strict=True)
