"""Progress, interrupts, and limits on the command line and in programs."""

import itertools
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from typer.testing import CliRunner

import optimizer
from optimizer._cli import app
from optimizer._cli.inputs import read_operands
from optimizer._formats.mapping import read_only_mapping
from tests.arrays import skewed_graph

GRAPH = skewed_graph(1500, 9000)


def test_progress_rises_to_one():
    fractions = []
    optimizer.einsum(
        "ij,jk,kl,li->", *[GRAPH.copy() for _ in range(4)], memory_limit_bytes=4e6, progress=fractions.append
    )
    assert fractions == sorted(fractions) and len(set(fractions)) > 4
    assert (fractions[0], fractions[-1], fractions.count(1)) == (0, 1, 1)


def heed_interrupts():
    """A shell starts its background jobs with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")
def test_a_terminal_gets_a_bar_and_ctrl_c_stops_the_run(tmp_path):
    """Left to run, it would take many minutes."""
    np.save(tmp_path / "cube.npy", np.ones((250, 250, 250), np.int8))
    arguments = ["run", "abc,ade,bdf,cef->", *[tmp_path / "cube.npy"] * 4, "--memory-limit=200MB", "--threads=1"]
    ours, theirs = os.openpty()
    command, environment = [sys.executable, "-m", "optimizer._cli", *arguments], os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(
        command, stderr=theirs, stdout=subprocess.PIPE, env=environment, preexec_fn=heed_interrupts
    )
    try:
        shown = b""
        while b"%" not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[0] == b"" and process.returncode == 130
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_the_command_line_writes_what_does_not_fit(tmp_path):
    optimizer.save(graph := str(tmp_path / "graph.npz"), GRAPH)
    command = ["run", "ij,jk->ik", graph, graph, "--memory-limit", "3MB"]
    assert "does not fit in the 3 MB" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "-o", str(tmp_path / "square.npz")]).exit_code == 0
    assert (optimizer.load(tmp_path / "square.npz") != GRAPH @ GRAPH).nnz == 0
    assert "such as 100MB" in str(CliRunner().invoke(app, [*command[:-1], "plenty"]).exception)


def test_the_command_line_maps_npy_files(tmp_path):
    np.save(tmp_path / "matrix.npy", np.eye(3))
    (matrix,) = read_operands("ij->", [str(tmp_path / "matrix.npy")], {"columns": []})
    assert read_only_mapping(matrix.array) is not None and matrix.array.trace() == 3


def test_a_program_keeps_the_limit():
    square = optimizer.einsum("ij,jk->ik", optimizer.lazy(GRAPH), GRAPH)
    assert optimizer.compute((square * square).sum(), memory_limit_bytes=3e6) == (GRAPH @ GRAPH).power(2).sum()
    with pytest.raises(MemoryError, match="does not fit"):
        optimizer.compute(np.sqrt(square), memory_limit_bytes=3e6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no interval timers")
def test_a_signal_stops_a_kernel_in_the_middle_of_a_slice():
    """One slice of this count of 7-cliques would take hours."""
    pairs = ["".join(pair) for pair in itertools.combinations("abcdefg", 2)]
    graphs = [optimizer.Tensor(scipy.sparse.csr_array(1 - np.eye(300)))] * len(pairs)
    fused = optimizer.plan(",".join(pairs) + "->", *graphs, optimize=[range(len(pairs))], backend="compiled")
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1.5)
        with pytest.raises(KeyboardInterrupt):
            fused(*graphs)
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert optimizer.einsum("ij,jk,ki->", *graphs[:3], backend="compiled") == 300 * 299 * 298
