"""Whether memory limits hold, and what they cost. Peaks are exact on Linux, which can reset a process's own."""

import math
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import optimizer
from optimizer._bench import timing
from optimizer._bench.caches import private_cache
from optimizer._bench.calls import hold
from optimizer._bench.config import TensorSpec
from optimizer._bench.interpreter import Recipe, RecipeMaker
from optimizer._bench.synthetic import random_tensor

Row = dict[str, float | int | str | bool]
MOST_GROWTH, MOST_SLOWDOWN = 1.1, 1.3
ROUNDS = 3


class Case(NamedTuple):
    subscripts: str
    operands: Callable[[Path | None, Path], list[Any]]  # from the data and a scratch folder; a path is mapped
    limit: float
    written: bool = False

    def out(self, scratch: Path) -> Path | None:
        return scratch / "result.npz" if self.written else None

    def recipe(self, data: Path | None, scratch: Path) -> Recipe:
        options = {"out": self.out(scratch), "memory_limit_bytes": self.limit}
        return Recipe("einsums", ([(self.subscripts, self.operands(data, scratch))], "sparse", options))


def enron(data: Path | None) -> Any:
    if data is None:
        spec = TensorSpec(simple_graph=True, nnz=367_662, skew=0.55)
        return random_tensor(spec, (36_692, 36_692), np.random.default_rng(0)).astype(float)
    with warnings.catch_warnings(action="ignore"):
        return optimizer.load(data / "graphs" / "email-Enron.txt.gz", simple_graph=True).astype(float)


def graphs(count: int, data: Path | None, _: Path) -> list[Any]:
    return [enron(data)] * count


def weighted_graphs(data: Path | None, _: Path) -> list[Any]:
    """Four different matrices on one pattern, so that no product can stand in for another."""
    graph, rng = enron(data), np.random.default_rng(0)
    weighted = [graph.copy() for _ in range(4)]
    for matrix in weighted:
        matrix.data = rng.random(graph.nnz)
    return weighted


def tetrahedron(size: int, *_: Any) -> list[Any]:
    """Whichever two of the four are multiplied first give `size ** 4` values."""
    return list(np.random.default_rng(0).random((4, size, size, size)))


def mapped_matrix(rows: int, _: Path | None, scratch: Path) -> list[Any]:
    path, rng = scratch / "matrix.npy", np.random.default_rng(0)
    np.save(path, rng.random((rows, 1000)))
    return [path, rng.random((1000, 16))]


TETRAHEDRON = "abc,ade,bdf,cef->"
CASES = {
    "4-cycles": Case("ij,jk,kl,li->", partial(graphs, 4), 100e6),
    "4-cycles, four weightings": Case("ij,jk,kl,li->", weighted_graphs, 150e6),
    "dense network": Case(TETRAHEDRON, partial(tetrahedron, 72), 100e6),
    "memory-mapped operand": Case("ij,jk->ik", partial(mapped_matrix, 60_000), 100e6),
    "A·A to a file": Case("ij,jk->ik", partial(graphs, 2), 150e6, written=True),
}


def comparisons() -> dict[str, RecipeMaker]:
    """For release.toml. Commas part the words of `--only`, so the names have none."""
    return {name.replace(",", "").replace(" ", "-"): case.recipe for name, case in CASES.items()}


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _run(case: Case, limit: float | None, data: Path | None, budget: float) -> tuple[int, float, float]:
    if not budget:
        optimizer.einsum("i->", np.ones(2), backend="compiled")
    with tempfile.TemporaryDirectory() as folder:
        (operands,), out = hold([case.operands(data, Path(folder))], "sparse"), case.out(Path(folder))
        call = partial(optimizer.einsum, case.subscripts, *operands, out=out, memory_limit_bytes=limit)
        Path("/proc/self/clear_refs").write_text("5")
        before, started = _status("VmRSS"), perf_counter()
        result = call()
        seconds, growth = perf_counter() - started, _status("VmHWM") - before
        if budget:
            seconds = timing.settled(call, budget)
        return growth, seconds, float((optimizer.load(out) if out else result).sum())


def run_afresh(case: Case, limit: float | None, data: Path | None, budget: float) -> tuple[int, float, float]:
    """The first call's growth of the resident set, the seconds of a call, and the result's sum.

    With no `budget` for warm calls, the compiler is loaded beforehand, which leaves the whole limit to the tensors.
    """
    with private_cache(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, case, limit, data, budget).result()


def measure(data: Path | None) -> list[Row]:
    rows: list[Row] = []
    for name, case in CASES.items():
        rounds = [[run_afresh(case, limit, data, 0.5) for limit in (None, case.limit)] for _ in range(ROUNDS)]
        growths, times, sums = np.array(rounds).T  # each without the limit and with it, by round
        (free_growth, growth), (free_seconds, seconds) = growths.max(1).tolist(), np.median(times, 1).tolist()
        expected, total = sums[:, -1]
        loaded_growth = run_afresh(case, case.limit, data, 0)[0]
        if not math.isclose(total, expected, rel_tol=1e-9):
            raise ArithmeticError(f"{name}: {total} under the limit, but {expected} without")
        rows.append(
            {
                "case": name,
                "limit MB": case.limit / 1e6,
                "growth MB": growth / 1e6,
                "with the compiler loaded": loaded_growth / 1e6,
                "unlimited growth MB": free_growth / 1e6,
                f"growth/limit (at most {MOST_GROWTH})": max(growth, loaded_growth) / case.limit,
                "seconds": seconds,
                "unlimited seconds": free_seconds,
                f"slowdown (at most {MOST_SLOWDOWN})": seconds / free_seconds,
                "spread": float((times.max(1) / times.min(1)).max()),
            }
        )
    return rows
