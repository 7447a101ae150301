"""Containers, batch systems, other threaded libraries, forks, shutdown, and platforms without a compiler."""

import ctypes
import os
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import optimizer
from optimizer import _cgroups, _machine
from optimizer._runtime import matmul
from optimizer._runtime.blas import serial_blas

TRIANGLES = """
import atexit, os, sys, threading, numpy as np, optimizer
from tests.arrays import skewed_graph
graph = skewed_graph(3000, 60000)
expected = (graph @ graph * graph).sum()
def count(**options):
    dense = np.ones((300, 300))
    assert optimizer.einsum("ij,jk->ik", dense, dense + 1, threads=2)[0, 0] == 600
    return optimizer.einsum("ij,jk,ki->", graph, graph, graph, threads=2, **options) == expected
"""


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lays out control groups as Linux shows them."""

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        _machine._cpu_quota.cache_clear()

    monkeypatch.setattr(_cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(_cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_machine, "visible_cores", lambda: 64)
    monkeypatch.setattr(_machine, "_OMP_NUM_THREADS", "")
    yield lay_out
    _machine._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/slurm/job/step", {"slurm/job/cpu.max": "400000 100000", "slurm/job/step/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(groups, membership, files, cores):
    groups(membership, files)
    assert _machine.cores() == cores


@pytest.mark.parametrize(("asked", "cores"), [("3", 3), ("4,2", 4), ("999", 64), ("0", 64), ("", 64), ("all", 64)])
def test_omp_num_threads_limits_the_cores(groups, monkeypatch, asked, cores):
    monkeypatch.setattr(_machine, "_OMP_NUM_THREADS", asked)
    assert _machine.cores() == cores


def test_omp_num_threads_counts_as_the_process_found_it():
    code = "import os, optimizer; os.environ['OMP_NUM_THREADS'] = '9'; print(optimizer._machine.cores())"
    assert run_python(code, OMP_NUM_THREADS="1").stdout == "1\n"


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/user/job/step", "user/job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_the_memory_limit_of_a_parent_group_holds(groups, membership, folder, names):
    figures = {names[0]: "500000000", names[1]: "450000000", "memory.stat": f"{names[2]} 50000000"}
    groups(membership, {f"{folder}/{name}": text for name, text in figures.items()})
    assert (_machine.total_bytes(), _machine.spare_bytes()) == (500e6, 80e6)
    with pytest.raises(MemoryError, match="80 MB"):
        optimizer.einsum("i,j->ij", np.ones(5000), np.ones(5000))


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_blas_is_left_as_it_was_found_by_calls_that_overlap():
    entered, may_leave = threading.Event(), threading.Event()

    def other_call():
        with serial_blas():
            entered.set()
            may_leave.wait()

    def users_own_limit():
        with threadpool_limits(1, "blas"):
            seen.append(blas_threads())

    before, seen, other = blas_threads(), [], threading.Thread(target=other_call)
    with serial_blas():
        other.start()
        entered.wait()
    assert 1 in blas_threads()
    may_leave.set()
    other.join()
    (user := threading.Thread(target=users_own_limit)).start()
    user.join()
    assert blas_threads() == before and seen == [[1] * len(before)]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "dtype"),
    [
        ("i,i->", [(30_000,), (30_000,)], float),
        ("i,i->", [(30_000,), (30_000,)], complex),
        ("ij,j->i", [(128, 64), (64,)], complex),
        ("ij,jk->ik", [(50, 50), (50, 50)], complex),
    ],
)
def test_small_products_that_would_start_the_threads_of_blas_are_kept_from_them(monkeypatch, subscripts, shapes, dtype):
    seen, multiply, dot = [], matmul._multiply, matmul._dot_without_blas
    monkeypatch.setattr(matmul, "_multiply", lambda *arrays: seen.append(min(blas_threads())) or multiply(*arrays))
    monkeypatch.setattr(matmul, "_dot_without_blas", lambda *arrays: seen.append(1) or dot(*arrays))
    monkeypatch.setattr(matmul, "visible_cores", lambda: 2)
    arrays = [np.random.default_rng(0).random(shape).astype(dtype) for shape in shapes]
    for _ in range(6):
        np.testing.assert_allclose(optimizer.einsum(subscripts, *arrays, threads=1), np.einsum(subscripts, *arrays))
    assert set(seen) == {1} and len(seen) >= 6


@pytest.mark.skipif(not find_spec("sparse_dot_mkl"), reason="it needs MKL, from the extra bench")
def test_mkl_is_limited_on_each_thread_that_multiplies():
    code = """
import ctypes, glob, sys, numpy as np, optimizer
from optimizer._runtime import matmul
mkl, seen, multiply = ctypes.CDLL(glob.glob(sys.prefix + "/lib/libmkl_rt.*")[0]), set(), matmul._multiply
matmul._multiply = lambda *arrays: seen.add(mkl.MKL_Get_Max_Threads()) or multiply(*arrays)
before = mkl.MKL_Get_Max_Threads()
optimizer.einsum("ij,jk->ik", *np.ones((2, 900, 900)), threads=2)
assert seen == {1} and mkl.MKL_Get_Max_Threads() == before == 2, (seen, before)
"""
    run_python(code, MKL_NUM_THREADS="2", MKL_DYNAMIC="false")


def test_calls_work_late_in_shutdown(tmp_path):
    rows = np.arange(1_100_000)
    (tmp_path / "long.txt").write_text("".join(map("{} 7\n".format, rows.tolist())))
    code = """
def late():
    print(count(backend="compiled", cache=False), optimizer.load(sys.argv[1]).nnz, flush=True)
class Last:
    def __del__(self):  # NumPy may fail by now, but nothing may hang
        count()
last = Last()
threading.Thread(target=lambda: threading.main_thread().join() or late()).start()
atexit.register(late)
"""
    done = run_python(TRIANGLES + code, tmp_path / "long.txt")
    assert done.stdout.split() == ["True", "1100000"] * 2, done.stderr


@pytest.mark.parametrize(("before", "after"), [("", ""), ("import h5py", ""), ("", "import h5py")])
def test_an_exit_handler_can_use_hdf5_whenever_h5py_is_imported(tmp_path, before, after):
    pytest.importorskip("h5py")
    code = f"""
import atexit, sys, numpy, optimizer
{before}
atexit.register(lambda: optimizer.save(sys.argv[1], numpy.eye(3)) or print(optimizer.load(sys.argv[1]).sum()))
{after}
"""
    assert run_python(code, tmp_path / "late.h5").stdout == "3.0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_child_that_is_forked_at_any_moment_can_compile():
    code = """
import signal, time
from threadpoolctl import threadpool_info
before, plan = threadpool_info(), optimizer.plan("ij,jk,ki->", graph, graph, graph)
def busy():
    for size in range(2, 10**6):
        plan(graph, graph, graph, backend="compiled"), count(cache=False)
        optimizer.einsum("y[i] = sum[j] X[i,j]", np.ones((9, 2 + size % 60)), backend="compiled", cache=False)
threading.Thread(target=busy, daemon=True).start()
for pause in np.linspace(0.01, 0.15, 6):
    time.sleep(pause)
    if not os.fork():
        signal.alarm(60)
        is_right = threadpool_info()[:1] == before[:1] and plan(graph, graph, graph, backend="compiled") == expected
        os._exit(7 if is_right and count(cache=False) and optimizer.einsum("y[] = sum[i] x[i]", np.ones(2)) == 2 else 1)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""
    assert run_python(TRIANGLES + code).stdout.split() == ["7"] * 6


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it needs glibc's account of the heap")
def test_compiling_keeps_no_memory():
    """Resident memory moves by megabytes as the heap's top does, so this counts the bytes that are allocated."""
    code = """
import ctypes, gc
from optimizer._codegen import llvm
MAPPED, IN_USE = 4, 7
class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]
mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = Heap
def held_after(compiles):
    for number in range(compiles):
        llvm.object_code(f"define i64 @entry() {{ ret i64 {number} }}", "full")
    gc.collect()
    counts = mallinfo2().counts
    return counts[MAPPED] + counts[IN_USE]
before = held_after(20)
print((held_after(100) - before) / 100)
"""
    assert float(run_python(code).stdout) < 5000


def test_without_llvmlite_the_answers_are_the_same_and_it_says_so():
    code = """
assert count() and count() and optimizer.compute(optimizer.lazy(graph).max(axis=1).sum()) == (graph.sum(1) > 0).sum()
assert optimizer.einsum("y[i] = max[j] sum[k] A[i,k] * A[k,j]", graph).max() == (graph @ graph).max()
assert optimizer.compare("ij,jk->", graph[:50, :50], graph[:50, :50]).agree
try:
    count(backend="compiled")
except optimizer.EinplanError as error:
    print(error)
"""
    done = run_python("import sys; sys.modules['llvmlite'] = None" + TRIANGLES + code)
    assert "'compiled' is not available: llvmlite" in done.stdout and done.stderr.count("SciPy and NumPy alone") == 1
