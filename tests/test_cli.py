import json
import socket
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

import optimizer
from tests.arrays import DATA, needs_data


@pytest.fixture
def einplan(tmp_path):
    (tmp_path / "g.txt").write_text("0 1\n1 2\n2 0\n2 3\n0 0\n")
    np.save(tmp_path / "x.npy", np.arange(4.0))

    def run(*arguments):
        command = [sys.executable, "-m", "optimizer._cli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)

    return run


@needs_data
def test_triangles_of_enron(einplan):
    done = einplan("run", "ij,jk,ki->", *[DATA / "graphs" / "email-Enron.txt.gz"] * 3, "--simple-graph", "--analyze")
    assert done.stdout == "4362264\n"
    assert all(word in done.stderr for word in ("estimate", "actual", "(compiled)", "phases"))
    assert "step 1" not in done.stderr


def test_a_scalar_is_alone_on_stdout_and_notes_go_to_stderr(einplan):
    done = einplan("run", "ij,jk,ki->", "g.txt", "g.txt", "g.txt", "--simple-graph")
    assert (done.returncode, done.stdout) == (0, "6\n")
    assert "loop" in done.stderr


def test_plan_from_statistics_then_run_it(einplan, tmp_path):
    (tmp_path / "g.json").write_text(einplan("stats", "g.txt").stdout)
    (tmp_path / "plan.json").write_text(einplan("plan", "ij,j->i", "g.json", "x.npy", "--json").stdout)
    assert einplan("run", "ab,b->a", "g.txt", "x.npy", "--plan", "plan.json", "-o", "y.npy").returncode == 0
    assert optimizer.load(tmp_path / "y.npy").tolist() == [1, 2, 3, 0]
    assert "does not compute" in einplan("run", "ij,i->j", "g.txt", "x.npy", "--plan", "plan.json").stderr
    assert "for i in range" in einplan("plan", "ij,j->i", "g.json", "x.npy", "--loops").stdout


def test_a_programs_result_over_the_limit_is_written_in_blocks(einplan, tmp_path):
    np.save(tmp_path / "v.npy", vector := np.linspace(0, 1, 1200))
    command = "run", "D[i,j] = abs(v[i] - v[j])", "v.npy", "--memory-limit", "3MB"
    assert "does not fit" in einplan(*command).stderr
    assert einplan(*command, "-o", "d.npy").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "d.npy"), abs(vector[:, None] - vector))


def test_names_label_the_result(einplan, tmp_path):
    (tmp_path / "n.csv").write_text("source,target\nann,bob\nbob,cy\n")
    assert einplan("run", "ij,jk->ik", "n.csv", "n.csv").stdout == "ann\tcy\t1\n"
    einplan("run", "ij->i", "n.csv", "-o", "d.npy")
    assert json.loads((tmp_path / "d.npy.names.json").read_text())[0][:2] == ["ann", "bob"]


def test_version(einplan):
    assert einplan("--version").stdout == f"einplan {version('einplan')}\n"


@pytest.mark.parametrize("size", ["1e9", "2GiB"])
def test_sizes(einplan, size):
    assert einplan("run", "i->", "x.npy", "--memory-limit", size).stdout == "6.0\n"


@pytest.mark.slow
def test_a_port_in_use_is_an_input_error(einplan):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = einplan("serve", "--port", port)
    assert done.returncode == 2
    assert f"error: the server could not start on 127.0.0.1, port {port}" in done.stderr


def test_compare_on_the_example(einplan):
    report = json.loads(einplan("compare", "ij,jk,kl->", *["example:les-miserables"] * 3, "--json").stdout)
    assert report["agree"] is True
    assert all(report["schedulers"][name]["seconds"] > 0 for name in ("default", "greedy", "cost"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "i%", "x.npy"), "invalid character '%'"),
        (("run", "ij,j", "g.txt"), "name 2 operand(s), but 1 file(s)"),
        (("run", "ij", "missing.mtx"), "missing.mtx"),
        (("run", "ij", "bad.mtx"), "bad.mtx"),
        (("run", "ij,j", "example:karate", "x.npy"), "size 34 in operand 0 but 4 in operand 1"),
        (("run", "i", "x.npy", "-o", "out.xyz"), "xyz"),
        (("run", "i", "x.npy", "--plan", "bad.mtx"), "not valid JSON"),
        (("plan", "i", "cut.json"), "cut.json: the statistics are not valid JSON"),
        (("run", "i", "cut.json"), "cut.json holds statistics"),
        (("run", "i", "x.npy", "--memory-limit", "inf"), "takes a size"),
        (("plan", "i", "x.npy", "--scheduler", "best"), "scheduler must be one of"),
    ],
)
@pytest.mark.sampled
def test_input_errors_exit_2_without_a_traceback(einplan, tmp_path, arguments, message):
    (tmp_path / "bad.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n")
    (tmp_path / "cut.json").write_text('{"shape":')
    done = einplan(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_digits_are_labels(einplan):
    assert einplan("run", "a1,1->", "g.txt", "x.npy").stdout == "6.0\n"


def test_a_vast_memory_limit_is_taken_or_refused(einplan):
    assert einplan("run", "i->", "x.npy", "--memory-limit", 10**400).stdout == "6.0\n"
    assert einplan("run", "i->", "x.npy", "--memory-limit", "1e400").stderr.startswith("error: --memory-limit")


def test_the_kernel_cache_is_shown_and_cleared(einplan, tmp_path, monkeypatch):
    monkeypatch.setenv("EINPLAN_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert "entries   0" in einplan("cache", "--clear").stdout
    einplan("run", "ij,jk,ki->", "g.txt", "--backend", "compiled")
    (folder / "calibration.json").write_text("{}")
    facts = json.loads(einplan("cache", "--json").stdout)
    assert (facts["folder"], facts["unused_because"]) == (str(folder / "kernels"), None)
    assert 0 < facts["entries"] < facts["bytes"] < facts["cap_bytes"]
    assert json.loads(einplan("cache", "--clear", "--json").stdout) == facts | {"entries": 0, "bytes": 0}
    assert (folder / "calibration.json").exists()
    (folder / "kernels").chmod(0o777)
    assert "other users can write" in einplan("cache").stdout
