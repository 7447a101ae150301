"""Imports, threads and forks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import optimizer
from tests.arrays import skewed_graph


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120).stdout


def test_importing_and_a_small_job_load_nothing_heavy():
    code = """
import sys, optimizer, scipy.sparse
matrix = scipy.sparse.eye_array(50, format="csr")
assert optimizer.einsum("ij,jk,ki->", matrix, matrix, matrix) == 50
print([name for name in ("fastapi", "dask", "llvmlite", "networkx", "pandas") if name in sys.modules])
"""
    assert run_python(code).strip() == "[]"


def test_calls_from_many_threads():
    graph = skewed_graph(1500, 30_000)
    tensor, dense = optimizer.Tensor(graph), np.random.default_rng(0).random((1500, 200))
    expected = (graph @ graph).multiply(graph).sum(), dense.T @ (graph @ dense)

    def work(_):
        return optimizer.einsum("ij,jk,ki->", tensor, tensor, tensor), optimizer.einsum(
            "ia,ij,jb", dense, tensor, dense
        )

    with ThreadPoolExecutor(6) as pool:
        for triangles, gram in pool.map(work, range(18)):
            assert triangles == expected[0]
            np.testing.assert_allclose(gram, expected[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_runs_threaded_kernels():
    code = """
import os, optimizer
from tests.arrays import skewed_graph
graph = skewed_graph(3000, 60000)
expected = optimizer.einsum("ij,jk,ki->", graph, graph, graph, threads=2)
if not os.fork():
    same = optimizer.einsum("ij,jk,ki->i", graph, graph, graph, threads=2).sum() == expected
    os._exit(7 if same else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python(code).strip() == "7"
