"""Load on an `einplan serve` process that this script starts, over loopback. The data is seeded and synthetic."""

import io
import itertools
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.io
import scipy.sparse

Row = dict[str, float | int | str | bool]
CACHED, UNDER_LOAD, DISTINCT, ENTRIES = 3000, 400, 10_000, 10_000_000
LEAST_PER_SECOND, MOST_P99_MS, MOST_GROWTH = 500, 100, 1.05


@contextmanager
def serving() -> Iterator[tuple[HTTPConnection, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        flags = ["--host=127.0.0.1", "--port=0", f"--data-dir={folder}", "--grace-seconds=0"]
        server = psutil.Popen([sys.executable, "-m", "optimizer._cli", "serve", *flags], stderr=log)
        try:
            while not (match := re.search(r"http://127\.0\.0\.1:(\d+) ", path.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(path.read_text())
                time.sleep(0.05)
            yield HTTPConnection("127.0.0.1", int(match[1]), timeout=120), server
        finally:
            server.terminate()
            server.wait()


def call(connection: HTTPConnection, method: str, path: str, body: Any = None) -> Any:
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method, path, content, {"Content-Type": "application/json"})
    answer = connection.getresponse()
    document = json.loads(answer.read())
    if answer.status >= 300:
        raise RuntimeError(document)
    return document


def timed(connection: HTTPConnection, requests: Iterable[tuple[Any, ...]]) -> np.ndarray:
    """The seconds that each took. They are made one at a time, on one connection."""
    connection.close()  # it may have been idle for longer than the server keeps it
    seconds = []
    for request in requests:
        started = time.perf_counter()
        call(connection, *request)
        seconds.append(time.perf_counter() - started)
    return np.array(seconds)


def row(figure: str, value: float, unit: str, target: str, met: bool) -> Row:
    return {"figure": figure, "value": round(float(value), 2), "unit": unit, "target": target, "met": bool(met)}


def plan_request(number: int, operands: int = 3) -> tuple[Any, ...]:
    """Each number gives another shape, so no two requests share an entry in any cache."""
    size = 1000 + number
    tensors = [{"shape": [size, size], "nnz": 20 * size}] * (operands - 1) + [{"shape": [size]}]
    return "POST", "/v1/plan", {"einsum": {2: "ij,j->i", 3: "ij,jk,k->i"}[operands], "tensors": tensors}


def upload_request(name: str, matrix: Any, format: str) -> tuple[Any, ...]:
    file = io.BytesIO()
    if format == "npz":
        scipy.sparse.save_npz(file, matrix, compressed=False)
    else:
        scipy.io.mmwrite(file, matrix, precision=6, symmetry="general")
    return "PUT", f"/v1/tensors/{name}?format={format}", file.getvalue()


def resident_megabytes(server: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in (server, *server.children())) / 1e6


def cached_plans(connection: HTTPConnection) -> Row:
    call(connection, *plan_request(0))
    rate = 1 / timed(connection, itertools.repeat(plan_request(0), CACHED)).mean()
    return row("cached plans", rate, "a second", f"at least {LEAST_PER_SECOND}", rate >= LEAST_PER_SECOND)


def memory_over_distinct_plans(connection: HTTPConnection, server: psutil.Process) -> list[Row]:
    """Of the server and its workers together. The caches fill first, so growth is judged from the first quarter on."""
    requests = (plan_request(number, operands=2) for number in range(DISTINCT))
    start = resident_megabytes(server)
    timed(connection, itertools.islice(requests, DISTINCT // 4))
    filled = resident_megabytes(server)
    timed(connection, requests)
    end, most = resident_megabytes(server), filled * MOST_GROWTH
    return [
        {"figure": "memory before the distinct plans", "value": round(start, 2), "unit": "MB"},
        {"figure": f"memory after {DISTINCT // 4:,} distinct plans", "value": round(filled, 2), "unit": "MB"},
        row(f"memory after {DISTINCT:,} distinct plans", end, "MB", f"at most {most:.0f}", end <= most),
    ]


def latency_beside_a_run(connection: HTTPConnection) -> list[Row]:
    """The run counts the 6-cliques of a complete graph, which keeps every core busy until it is cancelled."""
    call(connection, *upload_request("clique", scipy.sparse.csr_array(1 - np.eye(300)), "npz"))
    einsum = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"
    job = "/v1/jobs/" + call(connection, "POST", "/v1/jobs", {"einsum": einsum, "tensors": ["clique"] * 15})["id"]
    time.sleep(2)  # for it to be planned and compiled
    loads = {
        "/healthz": [("GET", "/healthz")] * UNDER_LOAD,
        "uncached 3-operand plan": [plan_request(number + 1) for number in range(UNDER_LOAD)],
    }
    rows = []
    for name, requests in loads.items():
        tail = np.percentile(timed(connection, requests), 99) * 1000
        rows.append(row(f"{name} during a run, p99", tail, "ms", f"at most {MOST_P99_MS}", tail <= MOST_P99_MS))
    if (ended := call(connection, "DELETE", job))["state"] != "cancelled":
        raise RuntimeError(f"the long run ended early: {ended}")
    return rows


def large_uploads(connection: HTTPConnection) -> list[Row]:
    random, size = np.random.default_rng(0), ENTRIES // 10
    # Each row has one entry in each tenth of the columns.
    columns = random.integers(0, size // 10, (size, 10)) + np.arange(0, size, size // 10)
    matrix = scipy.sparse.csr_array((1 + random.random(ENTRIES), columns.ravel(), np.arange(0, ENTRIES + 1, 10)))
    rows = []
    for format in ("npz", "mtx"):
        (seconds,) = timed(connection, [upload_request("large", matrix, format)])
        total = call(connection, "POST", "/v1/run", {"einsum": "ij->", "tensors": ["large"]})["result"]["value"]
        whole = call(connection, "GET", "/v1/tensors/large")["nnz"] == ENTRIES and np.isclose(total, matrix.sum())
        rows.append(row(f"upload of {ENTRIES:,} entries as {format}", seconds, "s", "stored whole", whole))
    return rows


def measure(data: Path | None) -> list[Row]:
    with serving() as (connection, server):
        return [
            cached_plans(connection),
            *memory_over_distinct_plans(connection, server),
            *latency_beside_a_run(connection),
            *large_uploads(connection),
        ]
