from pathlib import Path

import pytest

from optimizer import EinplanError
from optimizer._bench.config import read_config
from optimizer._bench.suites.comparisons import choose
from optimizer._bench.suites.release import OTHER_CHECKOUT

ROOT = Path(__file__).parents[2]
CASE = """
tensors.A = { shape = [12, 12], nnz = 30 }
[[case]]
name = "square"
einsum = "ij,jk->ik"
operands = ["A", "A"]
"""
QUICK = "timing_seconds = 0.001\nwarmup_seconds = 0\nrounds = 2\nprocesses = 1\n"
# A checkout that has two public names, and nothing else.
STUB = "def Tensor(array): return array\ndef einsum(subscripts, A, B): return {}\n"


@pytest.fixture
def release(bench, tmp_path, monkeypatch):
    def run(other, suites, *flags, targets="", exit_code=0):
        monkeypatch.setenv(OTHER_CHECKOUT, str(other))
        for suite in suites:
            (tmp_path / f"{suite}.toml").write_text(f'suite = "{suite}"\n{CASE}')
        compared = [f"{suite}.toml" for suite in suites]
        config = f'suite = "release"\ncompare = {compared}\n{QUICK}'
        return bench(config + targets, *flags, exit_code=exit_code)

    return run


def stub(folder, result):
    (folder / "optimizer").mkdir(parents=True)
    (folder / "optimizer" / "__init__.py").write_text(STUB.format(result))
    return folder


@pytest.mark.slow
def test_each_suite_lends_its_cases(release):
    suites = ["workloads", "overhead", "first-call", "planning", "threads", "layouts"]
    saved = release(ROOT, suites, "--only", "workloads,overhead,first-call,planning,threads=1,csc-int64-coo-int32/raw")
    rows = saved["tables"]["Cases"]
    assert {row["case"]: row["agrees"] for row in rows} == {
        "workloads/square": True,
        "overhead/square/Tensor": True,
        "overhead/square/raw": True,
        "first-call/square": True,
        "planning/square/json": None,
        "planning/square/counts": None,
        "threads/square/threads=1": True,
        "layouts/square/csc-int64-coo-int32/raw": True,
    }
    worst = next(figure for figure in saved["figures"] if figure["name"] == "other over this, worst")
    assert worst["value"] == min(row["other/this"] for row in rows)
    (single,) = (row for row in rows if row["rounds"] == 1)
    assert single["other/this"] == pytest.approx(single["other ms"] / single["this ms"])


@pytest.mark.slow
def test_the_other_checkout_runs_and_a_miss_is_timed_again(release, tmp_path):
    targets = '[targets]\n"other over this, worst" = inf'
    saved = release(stub(tmp_path / "other", "2 * A @ B"), ["workloads"], targets=targets, exit_code=1)
    assert saved["failures"] == ["workloads/square: the checkouts' results differ"]
    assert saved["tables"]["Cases"][0]["rounds"] == 6


@pytest.mark.slow
def test_a_case_that_the_other_checkout_cannot_run_has_no_ratio(release, tmp_path):
    (row,) = release(stub(tmp_path / "other", "1 // 0"), ["workloads"])["tables"]["Cases"]
    assert row["other/this"] is None and row["note"].startswith("other: ZeroDivisionError")


@pytest.mark.parametrize(
    ("other", "suite", "flags", "message"),
    [
        ("", "workloads", (), f"set {OTHER_CHECKOUT}"),
        (ROOT / "docs", "workloads", (), "has no optimizer/__init__.py"),
        (ROOT, "workloads", ("--only", "cube"), "no case matches"),
        (ROOT, "estimates", (), "cannot be compared"),
    ],
    ids=["unset", "no checkout", "no case", "no timing"],
)
def test_a_mistake_is_named(release, other, suite, flags, message):
    with pytest.raises(EinplanError, match=message):
        release(other, [suite], *flags)


def test_the_shipped_configs_name_each_case_once():
    configs = [read_config(path) for path in sorted((ROOT / "bench_configs").glob("release*.toml"))]
    names = [comparison.name for config in configs for comparison in choose(config, [])]
    assert len(names) == len(set(names)) and not any("," in name for name in names)
    assert {"workloads/ladder", "memory/4-cycles", "example_cases/cp-als/rank=16"} <= set(names)
