"""Times on clusters of one-thread workers on loopback. Operands start on the client, and results end there."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import futures_of
from memory import Row, enron, tetrahedron
from threadpoolctl import threadpool_limits

import optimizer
from optimizer._bench.timing import least_in_turns
from optimizer._runtime.cluster.workers import loopback_client

LEAST_SPEEDUP = 1.6
LADDER, LADDER_SIZE = "abef,efij->abij", 56
REPEATS, ROUNDS = 4, 3
WORKER_BYTES = 500e6


def jobs(data: Path | None) -> dict[str, tuple[str, list[Any]]]:
    return {
        "sparse: 5-cycles": ("ij,jk,kl,lm,mi->", [optimizer.Tensor(enron(data))] * 5),
        "dense: four-tensor network": ("abc,ade,bdf,cef->", tetrahedron(130)),
    }


def independent_products(client: Any) -> None:
    """Work that needs no transfer and no einplan. Its speed-up is the most that the machine's cores give just then."""

    def products(seed: int) -> float:
        matrix, out = np.random.default_rng(seed).random((2, 1000, 1000))
        with threadpool_limits(1):
            return sum(np.matmul(matrix, matrix, out=out)[0, 0] for _ in range(20))

    client.gather(client.map(products, range(8), pure=False))


def scaling(data: Path | None) -> list[Row]:
    """In turns, so that a passing disturbance does not fall on one side alone."""
    seconds: dict[tuple[str, int], float] = defaultdict(lambda: math.inf)
    chosen = jobs(data)
    for workers in (1, 2) * ROUNDS:
        with loopback_client(workers) as client:
            einsum = partial(optimizer.einsum, client=client, memory_limit_bytes=WORKER_BYTES)
            calls = {name: partial(einsum, subscripts, *operands) for name, (subscripts, operands) in chosen.items()}
            calls["control: independent NumPy products"] = partial(independent_products, client)
            for name, best in zip(calls, least_in_turns([*calls.values()], repeats=2), strict=True):
                seconds[name, workers] = min(seconds[name, workers], best)
    return [row(name, "one worker", seconds[name, 1], seconds[name, 2], LEAST_SPEEDUP) for name in calls]


def ladder() -> list[Row]:
    """Dask is given the best of several chunkings, and BLAS through `optimize=True`."""
    size = LADDER_SIZE
    arrays = list(np.random.default_rng(0).random((2, *[size] * 4)))
    with loopback_client(2) as client:

        def chunked(parts: int, array: np.ndarray, axis: int) -> Any:
            return da.from_array(array, chunks=[size // parts if a == axis else -1 for a in range(4)], name=False)

        def by_dask(operands: list[Any]) -> Any:
            return client.compute(da.einsum(LADDER, *operands, optimize=True)).result()

        ours = partial(optimizer.einsum, LADDER, client=client)
        sent, resident = [], []
        for left, right in ((2, 1), (4, 1), (2, 2)):
            operands = [chunked(left, arrays[0], 0), chunked(right, arrays[1], 2)]
            sent.append(least_in_turns([partial(by_dask, operands), partial(ours, *arrays)], REPEATS))
            operands = client.persist(operands)
            client.gather(client.map(np.shape, futures_of(operands)))  # waits until the chunks are in place
            resident.append(least_in_turns([partial(by_dask, operands), partial(ours, *operands)], REPEATS))
        np.testing.assert_allclose(ours(*arrays), by_dask(operands))
    return [
        row(f"ladder, operands on the {place}", "dask.array.einsum", *np.min(seconds, axis=0).tolist(), target=1.0)
        for place, seconds in (("client", sent), ("cluster", resident))
    ]


def row(job: str, rival: str, theirs: float, ours: float, target: float) -> Row:
    figures = {"its seconds": theirs, "two workers' seconds": ours, "speed-up": theirs / ours, "target": target}
    return {"job": job, "against": rival, **figures}


def measure(data: Path | None) -> list[Row]:
    return scaling(data) + ladder()
