"""Without the data folder, a seeded random tensor of FB15k-237's shape and count stands in."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyttb
from example_cases import CP_RANKS, cp_start, cp_tensor, first_call
from example_cases import CP_SWEEPS as SWEEPS
from examples import SECONDS, example

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.timing import contest

cp_als = example("cp_als").cp_als


def measure(data: Path | None) -> list[Row]:
    name, entries = "synthetic" if data is None else "FB15k-237", cp_tensor(data)
    return [{"tensor": name} | row(entries, rank) for rank in CP_RANKS]


def row(entries: Any, rank: int) -> Row:
    start = cp_start(entries.shape, rank)
    tensor = optimizer.Tensor(entries)
    first = first_call("cp_als", entries, start, SWEEPS)

    theirs = pyttb.sptensor(np.transpose(entries.coords), entries.data[:, None], entries.shape)
    model = pyttb.ktensor([np.asfortranarray(factor) for factor in start])
    decompose = partial(pyttb.cp_als, theirs, rank, maxiters=SWEEPS, stoptol=0, init=model, printitn=0)
    (ours, spread), (peer, its_spread) = contest([partial(cp_als, tensor, start, SWEEPS), decompose], SECONDS)
    report = decompose()[2]
    fit = float(cp_als(tensor, start, SWEEPS)[1])
    np.testing.assert_allclose(fit, report["fit"], rtol=1e-6, atol=1e-9)
    return {
        "rank": rank,
        "first run, ms a sweep": first / SWEEPS * 1e3,
        "einplan, ms a sweep": ours / SWEEPS * 1e3,
        "pyttb, ms a sweep": peer / SWEEPS * 1e3,
        "spread": spread,
        "its spread": its_spread,
        "speed over pyttb": peer / ours,
        "fit": fit,
        "pyttb's fit": float(report["fit"]),
    }
