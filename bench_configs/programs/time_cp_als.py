"""Without the data folder, a seeded random tensor of FB15k-237's shape and count stands in."""

from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pyttb
import scipy.sparse
from examples import SECONDS, example

import optimizer
from optimizer._bench.datasets import read_triples
from optimizer._bench.report import Row
from optimizer._bench.timing import once, warm

SHAPE, ENTRIES, SWEEPS = (14541, 237, 14541), 310_116, 10
cp_als = example("cp_als").cp_als


def measure(data: Path | None) -> list[Row]:
    if data is None:
        rng = np.random.default_rng(0)
        coordinates = tuple(rng.integers(size, size=ENTRIES) for size in SHAPE)
        name, entries = "synthetic", scipy.sparse.coo_array((np.ones(ENTRIES), coordinates), shape=SHAPE)
    else:
        name, entries = "FB15k-237", read_triples(data / "tensors" / "FB15k-237.tar.gz").astype(float)
    entries.sum_duplicates()
    return [{"tensor": name} | row(entries, rank) for rank in (16, 32)]


def row(entries: Any, rank: int) -> Row:
    rng = np.random.default_rng(1)
    start = [rng.random((size, rank)) for size in entries.shape]
    tensor = optimizer.Tensor(entries)
    first = once(lambda: cp_als(tensor, start, SWEEPS))
    ours = warm(lambda: cp_als(tensor, start, SWEEPS), SECONDS)

    theirs = pyttb.sptensor(np.transpose(entries.coords), entries.data[:, None], entries.shape)
    model = pyttb.ktensor([np.asfortranarray(factor) for factor in start])
    started = perf_counter()
    report = pyttb.cp_als(theirs, rank, maxiters=SWEEPS, stoptol=0, init=model, printitn=0)[2]
    peer = perf_counter() - started
    fit = float(cp_als(tensor, start, SWEEPS)[1])
    np.testing.assert_allclose(fit, report["fit"], rtol=1e-6, atol=1e-9)
    return {
        "rank": rank,
        "first run, ms a sweep": first / SWEEPS * 1e3,
        "einplan, ms a sweep": ours / SWEEPS * 1e3,
        "pyttb, ms a sweep": peer / SWEEPS * 1e3,
        "speed over pyttb": peer / ours,
        "fit": fit,
        "pyttb's fit": float(report["fit"]),
    }
