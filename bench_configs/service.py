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
import scipy.sparse

Row = dict[str, float | int | str | bool]
CACHED, UNDER_LOAD, DISTINCT, ENTRIES = 3000, 400, 10_000, 10_000_000
# A slow machine makes fewer requests, and the row says how many.
MOST_SECONDS = 35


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


def timed(case: str, connection: HTTPConnection, requests: Iterable[tuple[Any, ...]]) -> Row:
    seconds, deadline = [], time.perf_counter() + MOST_SECONDS
    for request in requests:
        started = time.perf_counter()
        call(connection, *request)
        seconds.append(time.perf_counter() - started)
        if started > deadline:
            break
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    rates = {"per second": len(seconds) / sum(seconds), "p50 ms": median, "p99 ms": tail}
    return {"case": case, "data": "synthetic", "requests": len(seconds)} | {
        k: round(float(v), 2) for k, v in rates.items()
    }


def plan_request(number: int, operands: int = 3) -> tuple[Any, ...]:
    """Each number gives another shape, so no two requests share an entry in any cache."""
    size = 1000 + number
    tensors = [{"shape": [size, size], "nnz": 20 * size}] * (operands - 1) + [{"shape": [size]}]
    return "POST", "/v1/plan", {"einsum": {2: "ij,j->i", 3: "ij,jk,k->i"}[operands], "tensors": tensors}


def upload_request(name: str, matrix: Any) -> tuple[Any, ...]:
    scipy.sparse.save_npz(file := io.BytesIO(), matrix, compressed=False)
    return "PUT", f"/v1/tensors/{name}?format=npz", file.getvalue()


def resident_megabytes(server: psutil.Process) -> float:
    return round(sum(process.memory_info().rss for process in (server, *server.children())) / 1e6, 1)


def measure(data: Path | None) -> list[Row]:
    with serving() as (connection, server):
        call(connection, *plan_request(0))
        rows = [timed("cached plan", connection, itertools.repeat(plan_request(0), CACHED))]

        # The caches fill during the first quarter; memory should not grow after it.
        requests = (plan_request(number, operands=2) for number in range(DISTINCT))
        for case, count in (("first quarter", DISTINCT // 4), ("the rest", DISTINCT)):
            before = resident_megabytes(server)
            row = timed(f"distinct plans, {case}", connection, itertools.islice(requests, count))
            rows.append(row | {"MB before": before, "MB after": resident_megabytes(server)})

        call(connection, *upload_request("clique", scipy.sparse.csr_array(1 - np.eye(300))))
        einsum = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"
        job = "/v1/jobs/" + call(connection, "POST", "/v1/jobs", {"einsum": einsum, "tensors": ["clique"] * 15})["id"]
        time.sleep(1)
        rows.append(timed("/healthz during a run", connection, itertools.repeat(("GET", "/healthz"), UNDER_LOAD)))
        rows.append(timed("new 3-operand plan during a run", connection, map(plan_request, range(1, UNDER_LOAD + 1))))
        if (ended := call(connection, "DELETE", job))["state"] != "cancelled":
            raise RuntimeError(f"the long run ended early: {ended}")

        random, size = np.random.default_rng(0), ENTRIES // 10
        columns = random.integers(0, size // 10, (size, 10)) + np.arange(0, size, size // 10)
        matrix = scipy.sparse.csr_array((random.random(ENTRIES), columns.ravel(), np.arange(0, ENTRIES + 1, 10)))
        request = upload_request("large", matrix)
        connection.close()  # it may have been idle for longer than the server keeps it
        row = timed("upload as npz", connection, [request])
        return [*rows, row | {"entries stored": call(connection, "GET", "/v1/tensors/large")["nnz"]}]


if __name__ == "__main__":
    for row in measure(None):
        print(row)
