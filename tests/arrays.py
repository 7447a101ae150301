"""Random einsums, and operands in every format."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import strategies as st

import optimizer

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data sets are not beside the checkout")
SCHEDULERS = ("cost", "greedy", "default")
BACKENDS = ("reference", "compiled")
DTYPES = ("bool", "int8", "uint8", "int32", "int64", "uint64", "float32", "float64", "complex64", "complex128")
FORMATS = ("dense", "fortran", "strided", "coo", "csr", "csc", "csr64", "shuffled", "tensor")


def to_format(dense, form):
    if form == "fortran":
        return np.array(dense, order="F")
    if form == "strided" and dense.ndim:
        return np.repeat(dense[::-1], 2, axis=-1)[::-1][..., ::2]
    if form in ("dense", "strided") or not dense.ndim:
        return dense
    coordinates = np.nonzero(dense)
    if form == "shuffled":
        order = np.random.default_rng(0).permutation(len(coordinates[0]))
        coordinates = tuple(column[order] for column in coordinates)
    listed = sp.coo_array((dense[coordinates], coordinates), shape=dense.shape)
    if form == "tensor":
        return optimizer.Tensor(listed)
    if form in ("coo", "shuffled") or dense.ndim != 2:
        return listed
    compressed = listed.asformat(form[:3])
    if form == "csr64":
        compressed.indices, compressed.indptr = compressed.indices.astype(np.int64), compressed.indptr.astype(np.int64)
    return compressed


def is_sparse(form, dense):
    return dense.ndim > 0 and form not in ("dense", "fortran", "strided")


def densified(result):
    return np.asarray(result.todense()) if hasattr(result, "todense") else result


def small_values(rng, shape, dtype, density):
    """Small whole numbers, so that every order of summing gives exactly the same answer."""
    kind = np.dtype(dtype).kind
    values = rng.integers(1 if kind in "bu" else -2, 4, shape)
    if kind == "c":
        values = values + 1j * rng.integers(-1, 2, shape)
    if dtype in ("int8", "uint8"):
        values = values * 41
    if rng.random() < 0.2:
        values = np.ones(shape)
    return np.asarray(values * (rng.random(shape) < density)).astype(dtype)


class Case(NamedTuple):
    subscripts: str
    dense: list
    forms: list

    @property
    def operands(self):
        made = {}
        for array, form in zip(self.dense, self.forms, strict=True):
            if (id(array), form) not in made:
                made[id(array), form] = to_format(array, form)
        return [made[id(array), form] for array, form in zip(self.dense, self.forms, strict=True)]


@st.composite
def einsums(draw, dtypes=DTYPES, most_operands=5, forms=FORMATS):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    labels = "abcde"[: rng.integers(1, 6)]
    choices = [4] if rng.random() < 0.3 else [1, 2, 3, 3, 4, 5, 5, 7] + [0] * (rng.random() < 0.1)
    sizes = {label: int(rng.choice(choices)) for label in labels}
    dtype = str(rng.choice(dtypes))
    terms, dense, chosen = [], [], []
    for _ in range(rng.integers(1, most_operands + 1)):
        order = rng.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4])
        diagonal = rng.random() < 0.1
        term = "".join(rng.choice(list(labels), order if diagonal else min(order, len(labels)), replace=diagonal))
        broadcast = term[:1] if rng.random() < 0.1 else ""
        shape = tuple(1 if label == broadcast else sizes[label] for label in term)
        terms.append(term)
        twins = [n for n, array in enumerate(dense) if array.shape == shape]
        if twins and rng.random() < 0.6:
            dense.append(dense[twins[0]])
            chosen.append(chosen[twins[0]])
            continue
        own = str(rng.choice(dtypes)) if rng.random() < 0.15 else dtype
        array = small_values(rng, shape, own, rng.choice([0.05, 0.2, 0.5, 0.5, 0.9, 1.0]))
        if len(shape) == 2 and shape[0] == shape[1] and rng.random() < 0.4:
            array = np.triu(array) + np.triu(array, 1).T
        dense.append(array)
        chosen.append(str(rng.choice(forms)))
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(0, len(used) + 1)]) if used else ""
    return Case(",".join(terms) + "->" + output, dense, chosen)


def skewed_graph(nodes, edges, seed=0, dtype=np.float64):
    """A simple undirected graph whose degrees follow a power law."""
    rng = np.random.default_rng(seed)
    weights = np.arange(1, nodes + 1) ** -0.7
    ends = rng.permutation(nodes)[rng.choice(nodes, (2, edges), p=weights / weights.sum())]
    ends = ends[:, ends[0] != ends[1]]
    half = sp.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(nodes, nodes))
    return ((half + half.T) > 0).astype(dtype).tocsr()


def random_sparse(shape, nnz, seed=0):
    rng = np.random.default_rng(seed)
    listed = sp.coo_array((rng.random(nnz) + 0.5, tuple(rng.integers(size, size=nnz) for size in shape)), shape=shape)
    listed.sum_duplicates()
    return listed.tocsr() if len(shape) == 2 else listed
