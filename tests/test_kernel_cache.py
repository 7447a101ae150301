"""The kernel cache on disk, and compiling in the background."""

import json
import os
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import optimizer
from optimizer._codegen import compiler, linking, modules, store
from optimizer._runtime import background
from tests.arrays import random_sparse, skewed_graph

GRAPH = skewed_graph(300, 2000)
TRIANGLES = (GRAPH @ GRAPH).multiply(GRAPH).sum()
on_linux_x86 = pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="LLVM loads it")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    background.finish_orders()
    monkeypatch.setenv("EINPLAN_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    background.finish_orders()


@pytest.fixture
def compiles(monkeypatch):
    """Counts triangles as a new process would, and gives the number of modules that LLVM had to compile."""
    from optimizer._codegen import llvm

    calls, original = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *source: calls.append(1) or original(*source))

    def count(**options):
        calls.clear()
        compiler.KERNELS.clear()
        compiler._ROUTINES.clear()
        operands = [GRAPH] * 3
        assert optimizer.plan("ij,jk,ki->", *operands)(*operands, backend="compiled", **options) == TRIANGLES
        return len(calls)

    return count


def test_a_kernel_is_compiled_once_and_kept_private(folder, compiles):
    assert (compiles(), compiles()) == (2, 0)
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:99] + bytes([x[99] ^ 1]) + x[100:], lambda x: x * 2]
)
def test_a_damaged_entry_is_compiled_again(folder, compiles, damage):
    compiles()
    for path in folder.rglob("*.kernel"):
        path.write_bytes(damage(path.read_bytes()))
    assert (compiles(), compiles()) == (2, 0)


def test_an_entry_under_another_name_is_not_run(folder, compiles):
    compiles()
    one, other = folder.rglob("*.kernel")
    one.write_bytes(other.read_bytes())
    assert compiles() == 1


@pytest.mark.parametrize("inner", ["", "kernels"])
@pytest.mark.parametrize(("mode", "reason"), [(0o777, "other users"), (0o770, "other users"), (0o500, "read-only")])
def test_an_unsafe_or_read_only_folder_is_not_used(folder, compiles, inner, mode, reason):
    compiles()
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    (folder / inner).chmod(mode)
    assert reason in store.objection()
    assert compiles() == 2
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    (folder / inner).chmod(0o700)


def test_a_file_in_the_folders_place_is_left_alone(folder, compiles):
    folder.write_text("mine")
    assert (compiles(), folder.read_text()) == (2, "mine")


@pytest.mark.skipif(os.name == "nt", reason="it has no limit on a file's size")
def test_a_write_that_runs_out_of_space_leaves_nothing(folder, compiles):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        count = compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (count, store.entries()) == (2, [])


def test_without_the_cache_the_disk_is_neither_read_nor_written(folder, compiles):
    assert (compiles(cache=False), folder.exists()) == (2, False)
    assert (compiles(), compiles(cache=False)) == (2, 2)


def test_another_processor_has_its_own_kernels(folder, compiles, monkeypatch):
    compiles()
    monkeypatch.setattr(modules, "_processor", lambda: b"another")
    monkeypatch.setattr(modules, "_origin", modules._origin.__wrapped__)
    assert compiles() == 2


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 3 * 4096)
    store.write("first", b"1")
    (store.folder() / "notes.txt").write_text("mine")
    for age, key in enumerate(["second", "third", "fourth"]):
        for path, _ in store.entries():
            os.utime(path, (os.stat(path).st_mtime - 10 - age,) * 2)
        assert store.read("first") == b"1"
        store.write(key, b"2")
    assert [store.read(key) for key in ("first", "second", "third", "fourth")] == [b"1", None, b"2", b"2"]
    store.shrink(0)
    assert [path.name for path in store.folder().iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("loader", [pytest.param("ours", marks=on_linux_x86), "LLVM's"])
def test_either_loader_links_constants_and_library_calls(monkeypatch, loader):
    from optimizer._codegen import llvm

    monkeypatch.setattr(*((llvm, "linked", None) if loader == "ours" else (modules, "linked", lambda code: None)))
    x = np.random.default_rng(0).random((40, 30)) + 0.1
    text = "y[i] = sum[j] (exp(x[i,j]) * log(x[i,j]) + x[i,j]^-37)"
    result = optimizer.einsum(text, x, backend="compiled", cache=False)
    assert np.allclose(result, (np.exp(x) * np.log(x) + x**-37.0).sum(axis=1))
    assert linking.linked(b"\xcf\xfa\xed\xfe" + bytes(99)) is None


_SCRIPT = """
import json, sys, numpy as np, scipy.sparse as sp, optimizer
rng = np.random.default_rng(0)
s, u = sp.random_array((3000, 3000), density=0.02, rng=rng, format="csr"), rng.random((3000, 16))
for _ in range(3):
    result = optimizer.einsum("ij,ik,jk->ij", s, u, u)
assert np.allclose(result.toarray(), s.toarray() * (u @ u.T))
loaded = "llvmlite.binding" in sys.modules
print(json.dumps([loaded, optimizer.analyze("ij,ik,jk->ij", s, u, u).steps[0].executor]))
"""


@on_linux_x86
def test_the_next_process_runs_the_kernel_without_the_compiler(folder):
    def run():
        return json.loads(subprocess.run([sys.executable, "-c", _SCRIPT], capture_output=True, check=True).stdout)

    run()
    assert run() == [False, "compiled"]


def test_a_repeated_call_runs_on_while_its_kernel_is_compiled(folder):
    matrix = optimizer.Tensor(random_sparse((9, 7), 20).astype(np.uint16))
    operands = [matrix] * 5
    plan = optimizer.plan("ij,ij,ij,ij,ij->j", *operands)
    with background.orders_held():
        profiles = [plan.analyze(*operands) for _ in range(6)]
    assert {(profile.steps[0].executor, profile.phases["compilation"]) for profile in profiles} == {("reference", 0)}
    background.finish_orders()
    later = plan.analyze(*operands)
    assert later.steps[0].executor == "compiled" and np.array_equal(later.result, profiles[0].result)


def test_an_order_is_filled_on_another_thread_and_a_failed_one_is_not_repeated():
    threads, done = [], threading.Event()

    def fail():
        threads.append(threading.get_ident())
        raise RuntimeError

    for key in ("after", "again"):
        done.clear()
        background.order("failing", fail)
        background.order(key, done.set)
        assert done.wait(60)
    assert len(threads) == 1 and threads != [threading.get_ident()]


def test_the_folder_is_seldom_listed_and_stays_near_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("EINPLAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "MOST_BYTES", 4_000_000)
    with mock.patch.object(store, "shrink", wraps=store.shrink) as shrink:
        for number in range(1300):
            store.write(str(number), b"code")
    assert shrink.call_count < 130 and sum(size for _, size in store.entries()) < 4_400_000
