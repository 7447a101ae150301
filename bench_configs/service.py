"""Load on an `einplan serve` process that this script starts, over loopback. The data is seeded and synthetic."""

import itertools
import os
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.io
import scipy.sparse
from serving import Row, busy, call, row, serving, timed, upload_request

CACHED, UNDER_LOAD, DISTINCT, ENTRIES = 3000, 400, 10_000, 10_000_000
ROUNDS, ROWS = 5, 1_000_000
LEAST_PER_SECOND, MOST_P99_MS, MOST_GROWTH = 500, 100, 1.05


def plan_request(number: int, operands: int = 3) -> tuple[Any, ...]:
    """Each number gives another shape, so no two requests share an entry in any cache."""
    size = 1000 + number
    tensors = [{"shape": [size, size], "nnz": 20 * size}] * (operands - 1) + [{"shape": [size]}]
    return "POST", "/v1/plan", {"einsum": {2: "ij,j->i", 3: "ij,jk,k->i"}[operands], "tensors": tensors}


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
    loads = {
        "/healthz": [("GET", "/healthz")] * UNDER_LOAD,
        "uncached 3-operand plan": [plan_request(number + 1) for number in range(UNDER_LOAD)],
    }
    with busy(connection, 1):
        tails = {name: np.percentile(timed(connection, requests), 99) * 1000 for name, requests in loads.items()}
    return [
        row(f"{name} during a run, p99", x, "ms", f"at most {MOST_P99_MS}", x <= MOST_P99_MS)
        for name, x in tails.items()
    ]


def against(other: str) -> list[Row]:
    """Two new servers take turns. Each ratio is the rounds' median, and above 1 where this checkout is better."""
    with ExitStack() as stack:
        connections = [stack.enter_context(server)[0] for server in (serving(), serving(other))]
        plans = [[timed(each, [plan_request(0)] * 300)[1:].mean() for each in connections] for _ in range(ROUNDS * 3)]
        tails = []
        for each in connections * ROUNDS:
            with busy(each, 1):
                tails.append(np.percentile(timed(each, [("GET", "/healthz")] * 2000), 99))
    rounds = {"cached plans a second": np.array(plans), "/healthz during a run, p99": np.reshape(tails, (-1, 2))}
    ratios = {name: np.median(times[:, 1] / times[:, 0]) for name, times in rounds.items()}
    return [
        row(f"{name}, against the other checkout", x, "times as good", "at least 1", x >= 1)
        for name, x in ratios.items()
    ]


def small_files_beside_runs(connection: HTTPConnection) -> list[Row]:
    """A table of 1,000 rows, with both runners busy, over the same with both idle. Medians."""
    table = "user,item,count\n" + "".join(f"user{n % 100},item{n % 37},{n}\n" for n in range(1000))
    requests = {
        "upload": [("PUT", "/v1/tensors/small?format=csv", table.encode())] * 100,
        "download": [("GET", "/v1/tensors/small/data?format=csv&labels=true")] * 100,
    }
    idle = {name: np.median(timed(connection, own)) for name, own in requests.items()}
    with busy(connection, 2):
        ratios = {name: np.median(timed(connection, own)) / idle[name] for name, own in requests.items()}
    return [
        row(f"small {name}, busy over idle", x, f"times {1e3 * idle[name]:.1f} ms", "at most 3", x <= 3)
        for name, x in ratios.items()
    ]


def join_by_names(connection: HTTPConnection) -> list[Row]:
    """A million orders, and the prices of a million items, which lack some that were ordered.

    A first join follows a new upload of both.
    """
    random = np.random.default_rng(0)
    users, items = random.integers(0, ROWS // 10, ROWS), random.integers(0, ROWS * 11 // 10, ROWS)
    priced = random.permutation(ROWS * 11 // 10)[:ROWS]
    uploads = {}
    for kind, (user, item) in {"names": ("user", "item"), "ids": ("", "")}.items():
        orders = "".join([f"{user}{u},{item}{i},2\n" for u, i in zip(users.tolist(), items.tolist(), strict=True)])
        prices = "".join([f"{item}{i},1.5\n" for i in priced.tolist()])
        uploads[kind] = [
            ("PUT", f"/v1/tensors/orders-{kind}?format=csv", f"user,item,count\n{orders}".encode()),
            ("PUT", f"/v1/tensors/prices-{kind}?format=csv", f"item,value\n{prices}".encode()),
        ]
    first, repeated, totals = {kind: [] for kind in uploads}, {kind: [] for kind in uploads}, set()
    for kind in [*uploads] * ROUNDS:
        timed(connection, uploads[kind])
        join = {"einsum": "ui,i->u", "tensors": [f"orders-{kind}", f"prices-{kind}"], "save_as": "bill"}
        times = timed(connection, [("POST", "/v1/run", join)] * 15)
        first[kind].append(times[0])
        repeated[kind].append(np.median(times[5:]))
        totals.add(call(connection, "POST", "/v1/run", {"einsum": "u->", "tensors": ["bill"]})["result"]["value"])
    if len(totals) > 1:
        raise RuntimeError(f"the joins differ: {totals}")
    rows = []
    for name, times in {"repeated": repeated, "first": first}.items():
        ratio, unit = (
            np.median(np.divide(times["names"], times["ids"])),
            f"times {1e3 * np.median(times['ids']):.0f} ms",
        )
        rows.append(row(f"{name} join by names, over by ids", ratio, unit, "at most 1.5", ratio <= 1.5))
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
        rows = [
            cached_plans(connection),
            *memory_over_distinct_plans(connection, server),
            *latency_beside_a_run(connection),
            *small_files_beside_runs(connection),
            *large_uploads(connection),
            *join_by_names(connection),
        ]
    return rows + (against(other) if (other := os.environ.get("EINPLAN_OTHER_CHECKOUT")) else [])
