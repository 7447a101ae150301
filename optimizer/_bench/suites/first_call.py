"""A first call in a new process with empty caches, against a warm one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum

_PROCESSES = 5


def measure(run: Run) -> None:
    found = run.each_query(_time, run.config.timing_seconds)
    rows = [{"case": name, "group": case.group} | row for case, name, row in found]
    run.report.tables["First calls"] = rows
    if rows:
        run.figure("first call less warm, worst", max(row["extra ms"] for row in rows), unit="ms")
    if small := [row["kernels"] for row in rows if row["group"] == "small"]:
        run.figure("kernels compiled by small jobs", sum(small))
    if times := [row["ms to compile one"] for row in rows if row["ms to compile one"]]:
        run.figure("compiling a kernel, median", statistics.median(times), unit="ms")


def _time(einsum: Einsum, options: dict[str, Any], budget: float) -> Row:
    """Of the process whose first call is the median."""
    rows = [_in_new_process(einsum, options, budget / _PROCESSES) for _ in range(_PROCESSES)]
    return sorted(rows, key=lambda row: row["extra ms"])[_PROCESSES // 2]


def _in_new_process(einsum: Einsum, options: dict[str, Any], budget: float) -> Row:
    paths = [str(operand.path) for operand in einsum.operands]
    job = json.dumps({"subscripts": einsum.subscripts, "paths": paths, "options": options, "budget": budget})
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", "optimizer._bench.cold"]
        environment = os.environ | {"EINPLAN_CACHE_DIR": empty}
        done = subprocess.run(command, input=job, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    return json.loads(done.stdout)
