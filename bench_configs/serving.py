"""An `einplan serve` process on loopback, and timed requests to it."""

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


@contextmanager
def serving(checkout: str | Path = Path(__file__).parents[1]) -> Iterator[tuple[HTTPConnection, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "log")).open("w") as log:
        flags = ["--host=127.0.0.1", "--port=0", f"--data-dir={folder}", "--grace-seconds=0"]
        server = psutil.Popen([sys.executable, "-m", "optimizer._cli", "serve", *flags], stderr=log, cwd=checkout)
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
    document = answer.read()
    document = json.loads(document) if "json" in answer.headers["Content-Type"] else document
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


def upload_request(name: str, matrix: Any, format: str) -> tuple[Any, ...]:
    file = io.BytesIO()
    if format == "npz":
        scipy.sparse.save_npz(file, matrix, compressed=False)
    else:
        scipy.io.mmwrite(file, matrix, precision=6, symmetry="general")
    return "PUT", f"/v1/tensors/{name}?format={format}", file.getvalue()


@contextmanager
def busy(connection: HTTPConnection, jobs: int) -> Iterator[None]:
    """Each job counts the 6-cliques of a complete graph, which keeps every core busy until it is cancelled."""
    connection.close()
    call(connection, *upload_request("clique", scipy.sparse.csr_array(1 - np.eye(300)), "npz"))
    einsum = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"
    started = [
        call(connection, "POST", "/v1/jobs", {"einsum": einsum, "tensors": ["clique"] * 15}) for _ in range(jobs)
    ]
    time.sleep(2)  # for them to be planned and compiled
    yield
    connection.close()
    for job in started:
        if (ended := call(connection, "DELETE", f"/v1/jobs/{job['id']}"))["state"] != "cancelled":
            raise RuntimeError(f"the long run ended early: {ended}")
    time.sleep(3)  # for their workers to be replaced
