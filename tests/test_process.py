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
print([name for name in ("fastapi", "dask", "llvmlite.binding", "networkx", "pandas") if name in sys.modules])
"""
    assert run_python(code).strip() == "[]"


def test_importing_loads_the_engine_and_nothing_else():
    loaded = run_python("import sys, optimizer; print(*sys.modules)").split()
    assert {"optimizer._api.einsum", "optimizer._planner.planner", "optimizer._codegen.lowering"} <= {*loaded}
    unused = ["scipy.sparse", "pandas", "lark", "typer", "rich", "pydantic", "opt_einsum", "llvmlite"]
    unused += ["optimizer._files", "optimizer._api.compare", "optimizer._runtime.cluster.running"]
    assert not {*unused} & {*loaded}


def test_a_first_call_imports_no_more_of_the_engine():
    code = """
import sys, numpy, optimizer
before, dense = set(sys.modules), numpy.ones((9, 9))
optimizer.einsum("ij,jk,kl->il", dense, dense, dense)
assert "scipy.sparse" not in sys.modules
import scipy.sparse
matrix = scipy.sparse.eye_array(50, format="csr")
optimizer.einsum("ij,jk,ki->", matrix, matrix, matrix), optimizer.einsum("ij,jk->ik", matrix, matrix.tocoo())
print([name for name in sys.modules.keys() - before if name.startswith("optimizer")])
"""
    assert run_python(code).strip() == "[]"


def test_names_that_are_imported_on_first_use_are_like_the_others():
    code = """
import optimizer
public = {name for name in dir(optimizer) if not name.startswith("_")}
from optimizer._frontend.namespace import NAMESPACE
assert set(optimizer.__all__) == public - (NAMESPACE.keys() - set(optimizer.__all__))
assert not hasattr(optimizer, "absent")
from optimizer import *
print([name for name in optimizer.__all__ if globals()[name].__name__ != name])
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


@pytest.mark.parametrize("threads", [2, 5])
def test_short_kernels_in_quick_succession_and_from_several_threads(threads):
    graph = skewed_graph(20_000, 200_000, dtype=np.int64)
    tensor, vectors = optimizer.Tensor(graph), np.random.default_rng(0).integers(9, size=(8, 20_000))

    def work(vector):
        expected, options = graph @ vector, {"backend": "compiled", "threads": threads}
        for _ in range(20):
            np.testing.assert_array_equal(optimizer.einsum("ij,j->i", tensor, vector, **options), expected)
            assert optimizer.einsum("ij,i,j->", tensor, vector, vector, **options) == expected @ vector

    work(vectors[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, vectors))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_runs_threaded_kernels():
    code = """
import os, optimizer
from tests.arrays import skewed_graph
graph = skewed_graph(3000, 60000)
count = lambda output: optimizer.einsum("ij,jk,ki->" + output, graph, graph, graph, threads=2).sum()
expected = min(count(""), count(""))
if not os.fork():
    same = count("") == count("i") == expected
    os._exit(7 if same else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python(code).strip() == "7"
