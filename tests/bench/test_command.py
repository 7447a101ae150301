import json
from pathlib import Path

import numpy as np
import pytest

from optimizer import EinplanError
from optimizer._bench.report import Figure, Report
from optimizer._bench.saved import Baseline

SAMPLE = Path(__file__).parents[1] / "samples" / "bench-v1.json"
TENSORS = """
timing_seconds = 0.001
warmup_seconds = 0
processes = 1
baseline_max_seconds = 60
[tensors]
G = { data = "g.txt", simple_graph = true, shape = [60, 60], nnz = 400, skew = 0.4 }
L = { data = "l.graph", reader = "labelled", shape = [40, 40], nnz = 200, labels = 3 }
X = {}
"""
TRIANGLES = """
[[case]]
name = "triangles"
einsum = "ij,jk,ki->"
operands = ["G", "G", "G"]
peers = ["scipy"]
target = 2
"""
PRODUCTS = """
[[case]]
name = "narrow"
einsum = "ij,jk->ik"
operands = ["G", "X"]
sizes = { k = 2 }
peers = ["scipy"]
[[case]]
name = "wide"
einsum = "ij,jk->ik"
operands = ["G", "X"]
sizes = { k = 20 }
peers = ["scipy"]
"""
PATTERNS = '[[case]]\nname = "p"\npatterns = { graph = "L", data = "q.tar", member = "{}", last = 2, vertices = 3 }'


def test_contenders_agree_on_synthetic_data_and_the_run_says_so(bench, tmp_path):
    pytest.importorskip("matplotlib")
    saved = bench(TENSORS + TRIANGLES + PRODUCTS, "--only", "triangles")
    rows = saved["tables"]["Contenders"]
    assert [(row["contender"], row["agrees"]) for row in rows] == [
        (name, True) for name in ("cost", "default", "reference", "scipy")
    ]
    figure = saved["figures"][0]
    assert (figure["name"], figure["target"]) == ("triangles", 2)
    assert figure["value"] == pytest.approx(rows[3]["warm ms"] / rows[0]["warm ms"])
    assert saved["synthetic"]
    assert "SYNTHETIC" in (tmp_path / "out" / "c.md").read_text()
    assert "synthetic data" in (tmp_path / "out" / "c.svg").read_text()


def test_real_data_and_a_regression(bench, tmp_path):
    (tmp_path / "g.txt").write_text("0 1\n1 2\n2 0\n")
    earlier = json.loads(SAMPLE.read_text()) | {"synthetic": False}
    earlier["figures"][0]["value"] = 1e9
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    flags = "--data", tmp_path, "--contenders", "cost,peers", "--baseline", tmp_path / "earlier.json"
    saved = bench(TENSORS + TRIANGLES, *flags, exit_code=1)
    assert saved["tables"]["Summary"][0]["data"] == "real"
    assert [failure.split(" from")[0] for failure in saved["failures"]] == ["triangles regressed"]


def test_only_a_ratio_past_the_tolerance_is_a_regression():
    before = json.loads(SAMPLE.read_text())["figures"][0]["value"]

    def regressions(value, unit="", cache=True):
        report = Report(figures=[Figure("triangles", value, True, unit)], synthetic=True)
        return len(Baseline(SAMPLE).regressions(report, cache, 0.25))

    assert [regressions(before * 0.9), regressions(before * 0.7), regressions(before * 0.7, "ms")] == [0, 1, 0]
    with pytest.raises(EinplanError, match="--no-cache"):
        regressions(before, cache=False)


@pytest.mark.parametrize(
    ("suite", "cases", "figure"),
    [
        ("estimates", PATTERNS, "bounds below the truth"),
        ("regret", TRIANGLES, "regret, worst"),
        ("planning", TRIANGLES, "up to 4 operands, slowest"),
        ("networks", '[[case]]\nname = "n"\nnetwork = { operands = 8 }', "longest planning"),
        ("overhead", TRIANGLES, "raw operands, slowest"),
        ("first-call", TRIANGLES, "triangles, empty cache"),
        ("threads", TRIANGLES, "triangles"),
        ("scaling", PRODUCTS, "wide, time growth over work growth"),
        ("layouts", PRODUCTS[: PRODUCTS.rindex("[[")], "narrow, worst layout over converting first"),
    ],
    ids=lambda value: value if value.replace("-", "").isalpha() else "",
)
@pytest.mark.sampled
def test_a_suite_gives_its_figure(bench, suite, cases, figure):
    saved = bench(f'suite = "{suite}"\n{TENSORS}{cases}')
    assert np.isfinite({found["name"]: found["value"] for found in saved["figures"]}[figure])


def test_a_script_gives_rows(bench, tmp_path):
    (tmp_path / "rows.py").write_text("def measure(data):\n    return [{'folder': data.name}]\n")
    assert bench('script = "rows.py"', "--data", tmp_path)["tables"] == {"Results": [{"folder": tmp_path.name}]}


@pytest.mark.parametrize(
    ("flags", "message"), [(("--only", "squares"), "no case matches"), (("--contenders", "julia"), "'julia'")]
)
def test_an_unknown_name_is_refused(bench, flags, message):
    with pytest.raises(EinplanError, match=message):
        bench(TENSORS + TRIANGLES, *flags)
