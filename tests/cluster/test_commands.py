"""`--cluster` on the command line."""

import socket

import numpy as np
import pytest
import scipy.sparse as sp
from typer.testing import CliRunner

import optimizer
from optimizer._cli import app
from tests.test_docs import commands_with

distributed = pytest.importorskip("distributed")
CONFIG = """
[tensors]
A = { shape = [50, 50], nnz = 300 }

[[case]]
name = "square"
einsum = "ij,jk->ik"
operands = ["A", "A"]
baselines = []
peers = ["scipy"]
"""


def run_on(client, *arguments):
    with distributed.get_task_stream(client) as stream:
        outcome = CliRunner().invoke(app, [*map(str, arguments), "--cluster", client.scheduler.address])
    assert outcome.exit_code == 0, outcome.output
    assert any(task["key"].startswith("einplan_block") for task in stream.data)
    return outcome.stdout


def test_run(client, tmp_path):
    assert run_on(client, "run", "ij,jk,ki->", *["example:karate"] * 3) == "270\n"
    run_on(client, "run", "ij,jk->ik", *["example:karate"] * 2, "-o", tmp_path / "square.mtx")
    assert optimizer.load(tmp_path / "square.mtx").trace() == 156


def test_the_manuals_command_runs_with_this_clusters_address(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    optimizer.save("graph.mtx", sp.csr_array(1 - np.eye(4, dtype=int)))
    ((*arguments, flag, _),) = commands_with("--cluster")
    assert flag == "--cluster" and run_on(client, *arguments) == "24\n"


def test_bench(client, tmp_path):
    (tmp_path / "square.toml").write_text(CONFIG)
    assert "square" in run_on(client, "bench", tmp_path / "square.toml", "--out", tmp_path)


def test_an_address_that_is_no_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("optimizer._runtime.cluster.workers._CONNECTING_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        outcome = CliRunner().invoke(app, ["run", "ij->", "example:karate", "--cluster", address])
    assert isinstance(outcome.exception, optimizer.EinplanError) and address in str(outcome.exception)
