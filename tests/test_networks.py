"""Networks of many small tensors: steps that are done on the spot, and steps on nonzeros."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer._bench.datasets import read_model
from optimizer._logical.semirings import SEMIRINGS
from optimizer._runtime import matmul, short_axes
from optimizer._runtime.network import call, walk
from tests.arrays import DATA, DTYPES, needs_data, small_values, to_format

LABELS = "abcdefghi"


def by_definition(terms, output, arrays, semiring, dtype):
    spread = []
    for term, array in zip(terms, arrays, strict=True):
        own = sorted(set(term))
        array = np.einsum(f"{term}->{''.join(own)}", array.astype(dtype))
        spread.append(array.reshape([array.shape[own.index(x)] if x in own else 1 for x in LABELS]))
    summed = tuple(n for n, x in enumerate(LABELS) if x not in output)
    total = semiring.add.reduce(functools.reduce(semiring.multiply, spread), summed, dtype)
    return np.asarray(total).transpose([sorted(output).index(x) for x in output])


@pytest.mark.parametrize("way", ["as chosen", "nonzeros", "either", "planned"])
@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_a_network_equals_its_definition(way, seed):
    rng = np.random.default_rng(seed)
    semiring = SEMIRINGS[rng.choice(["plus_times"] * 5 + list(SEMIRINGS))]
    dtype = {"plus_times": str(rng.choice(DTYPES)), "or_and": "bool"}.get(semiring.name, "float64")
    sizes = dict(zip(LABELS, rng.choice([1, 2, 2, 2, 3, 4, 5], len(LABELS)), strict=True))
    terms = [
        "".join(rng.choice(list(LABELS), rng.integers(0, 5), replace=rng.random() < 0.2))
        for _ in range(rng.integers(6, 11))
    ]
    arrays = [small_values(rng, [sizes[x] for x in term], dtype, rng.choice([0.6, 0.9, 1])) for term in terms]
    if dtype in ("float32", "complex64"):  # so that the sums stay exact
        arrays = [np.asarray(np.sign(array.real), dtype) for array in arrays]
    forms = rng.choice(["dense", "dense", "fortran", "strided", "coo"][: rng.integers(4, 6)], len(terms))
    operands = [to_format(abs(x) if semiring.name == "max_times" else x, f) for x, f in zip(arrays, forms, strict=True)]
    if semiring.zero:
        arrays = [np.where(array == 0, semiring.zero, array) for array in arrays]
        operands = [x if sp.issparse(x) else array for x, array in zip(operands, arrays, strict=True)]
    output = "".join(rng.permutation(sorted(set("".join(terms))))[: rng.integers(0, 4)])
    with pytest.MonkeyPatch.context() as patch:
        if way != "as chosen":
            patch.setattr(walk, "TINY", int(rng.choice([0, 8])))
            patch.setattr(walk, "_KEYED_CALL", 0)
            patch.setattr(walk, "_PLANNING", 1e-7)
            patch.setattr(walk, "_STREAMING", 1e-6)
        if way in ("nonzeros", "either"):
            patch.setattr(call, "_WORTH_SCANNING", 0)
            patch.setattr(walk.Walk, "_prefers_nonzeros", lambda *_: way == "nonzeros" or rng.random() < 0.5)
        options = {"semiring": semiring.name, "output": "dense", "cache": False}
        result = optimizer.einsum(f"{','.join(terms)}->{output}", *operands, **options)
    arrays = [abs(array) for array in arrays] if semiring.name == "max_times" else arrays
    expected = by_definition(terms, output, arrays, semiring, dtype)
    is_close = np.allclose if semiring.name == "log" else np.array_equal
    assert result.dtype == dtype and is_close(result, expected)
    assert not any(np.shares_memory(result, x) for x in operands if isinstance(x, np.ndarray))


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_pairs_of_many_short_axes_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    sizes, dtype = rng.choice([1, 2, 2, 2, 2, 3], 14), str(rng.choice(["float64", "complex64", "int8", "bool"]))
    left = rng.permutation(14)[: rng.integers(8, 15)].tolist()
    right = rng.permutation(left)[: rng.integers(0, len(left) + 1)].tolist()
    right += [index for index in range(14) if index not in left][: rng.integers(0, 4)]
    output = [index for index in rng.permutation(14).tolist() if index in left + right and rng.random() < 0.9]
    arrays = [small_values(rng, sizes[axes], dtype, 0.9) for axes in (left, right)]
    arguments = (
        to_format(arrays[0], rng.choice(["dense", "dense", "fortran", "strided"])),
        left,
        arrays[1],
        right,
        output,
    )
    with pytest.MonkeyPatch.context() as patch:
        for module in (matmul, short_axes):
            patch.setattr(module, "WORTH_GATHERING", 1)
        patch.setattr(short_axes, "_ROW_CELLS", 48)
        patch.setattr(matmul, "_MANY_MATRICES", 1)
        result = optimizer.einsum(*arguments, optimize=[(0, 1)], scheduler="default", threads=2)
    assert np.array_equal(result, np.einsum(*arguments))


def all_pairs(count, table):
    terms = [chr(0x4E00 + a) + chr(0x4E00 + b) for a, b in itertools.combinations(range(count), 2)]
    return ",".join(terms) + "->", *[table] * len(terms)


@pytest.mark.parametrize("limit", [None, 5e6])
@pytest.mark.parametrize("form", ["dense", "coo"])
@pytest.mark.sampled
def test_zeros_make_a_network_run_whose_dense_steps_could_not(form, limit):
    """At most one of 36 variables is true. Any tree has a dense tensor of 2**35 cells."""
    clause = to_format(np.array([[1, 1], [1, 0]]), form)
    assert optimizer.einsum(*all_pairs(36, clause), memory_limit_bytes=limit) == 37


@pytest.mark.slow
def test_a_network_too_large_either_way_is_refused():
    with pytest.raises(MemoryError, match="does not fit"):
        optimizer.einsum(*all_pairs(58, np.ones((2, 2))))


def test_a_stored_zero_meets_inf_but_a_missing_entry_does_not():
    subscripts, *clauses = all_pairs(20, np.array([[1.0, 1], [1, 0]]))
    last = np.array([[1, 1], [1, np.inf]])
    subscripts = subscripts[:3] + subscripts
    assert np.isnan(optimizer.einsum(subscripts, last, *clauses))
    subscripts, *clauses = all_pairs(5, sp.coo_array(clauses[0]))
    assert optimizer.einsum(subscripts[:3] + subscripts, last, *clauses) == 6


def test_a_repeated_call_follows_its_operands_values():
    subscripts, *_ = all_pairs(19, None)
    for table, total in (([[1.0, 1], [1, 0]], 20), ([[1.0, 1], [1, 1]], 2**19), ([[0.0, 0], [0, 0]], 0)) * 2:
        fractions = []
        assert optimizer.einsum(subscripts, *[np.array(table)] * 171, progress=fractions.append) == total
        assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)


def test_max_times_still_refuses_negative_values():
    with pytest.raises(optimizer.EinplanError, match="negative"):
        optimizer.einsum(*all_pairs(5, -np.ones((2, 2))), semiring="max_times")


@needs_data
@pytest.mark.parametrize(
    ("name", "total"),
    [("2bitcomp_5.cnf", 9164280), ("c432.isc.cnf", 2**36), ("Pedigree_11", 6.0884386e-18), ("Grids_12", 1.2188677e303)],
)
def test_published_sums(name, total):
    # The sums leave out the variables that no factor has, to which the reader gives a vector of ones.
    factors = [f for f in read_model(DATA / "models" / f"{name}.uai.gz") if len(f[0]) != 1 or (f[1] != 1).any()]
    assert optimizer.einsum(*[part for scope, table in factors for part in (table, scope)], []) == pytest.approx(
        total, rel=1e-7, abs=0
    )


def traced_peak(*arguments, **options):
    tracemalloc.start()
    try:
        return optimizer.einsum(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_copies_of_operands_count_against_the_limit():
    matrices, vectors = np.ones((3, 700, 700), np.float32), np.ones((3, 700))
    optimizer.einsum("i->", vectors[0], backend="compiled")
    result, peak = traced_peak("ij,jk,ik,i,j,k->", *matrices, *vectors, memory_limit_bytes=13e6)
    assert result == 700**3 and peak < 13e6


def test_a_zero_does_not_keep_a_long_step_from_its_plan():
    lengths = np.ones((30, 30))
    lengths[0, 0] = np.inf
    result, peak = traced_peak(*all_pairs(5, lengths), semiring="min_plus")
    assert result == 10 and peak < 8 * 30**5 / 2


@pytest.mark.slow
def test_a_large_operand_does_not_hide_the_zeros_of_the_small_ones():
    subscripts, *tables = all_pairs(28, np.array([[1, 1], [1, 0]]))
    result, peak = traced_peak(f"{subscripts[0]}z,{subscripts}", np.ones((2, 2100), int), *tables)
    assert result == 29 * 2100 and peak < 2**27


def test_a_network_that_keeps_coming_tries_a_plan_of_the_whole(monkeypatch):
    monkeypatch.setattr(call, "_PLANNING_SECONDS", 0)
    monkeypatch.setattr(call, "_STEP_SECONDS", 0)
    monkeypatch.setattr(call, "perf_counter", itertools.count().__next__)
    planned, original = [], call.NetworkCall._whole
    monkeypatch.setattr(call.NetworkCall, "_whole", lambda *arguments: planned.append(1) or original(*arguments))
    matrices = np.random.default_rng(0).integers(0, 3, (6, 13, 13))
    for count in range(12):
        result = optimizer.einsum("ab,bc,cd,de,ef,fg->ag", *matrices)
        assert (result == np.linalg.multi_dot(matrices)).all() and bool(planned) == (count >= 4)
