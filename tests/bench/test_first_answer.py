import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from optimizer._bench import first_calls
from optimizer._bench.config import Case, Model, read_config
from optimizer._bench.fingerprint import fingerprint
from optimizer._bench.interpreter import Interpreter, Recipe
from optimizer._bench.starts import Sample, Starts
from optimizer._bench.store import Store
from optimizer._bench.suites import first_answer
from optimizer._bench.worker import Stopped

FOLDER = Path(__file__).parents[2] / "bench_configs"
HEADING = """suite = "first-answer"
tensors.G = { data = "g.txt", simple_graph = true, shape = [30, 30], nnz = 200 }
"""
SQUARE = '[[case]]\nname = "c"\ngroup = "g"\neinsum = "ij,jk->ik"\noperands = ["G", "G"]\n'


def figures(saved):
    return {figure["name"]: figure for figure in saved["figures"]}


def sample(*seconds, answer=1.0):
    """Of one pass. A call that took a second was interrupted."""
    return Sample([list(seconds)], [[None if time == 1 else fingerprint(answer) for time in seconds]])


@pytest.fixture
def scripted(bench, monkeypatch):
    def run(starts, fill=None, exit_code=0):
        monkeypatch.setattr(first_answer, "starts_of", lambda *_: Starts(starts, fill))
        saved = bench(f"processes = 3\n{HEADING}{SQUARE}", exit_code=exit_code)
        return saved, {row["contender"]: row for row in saved["tables"]["Contenders"]}

    return run


def test_the_ratio_is_of_medians_and_to_the_fastest_peer_that_is_right(scripted):
    def fail(_):
        raise Stopped("no memory")

    times = iter([0.02, 0.09, 0.01])
    starts = {"slow": lambda _: sample(0.5), "fast": lambda _: sample(0.04), "failing": fail}
    starts |= {"wrong": lambda _: sample(0.001, answer=np.nan), "cost": lambda _: sample(next(times))}
    saved, rows = scripted(starts, exit_code=1)
    assert figures(saved)["g, empty cache, worst"]["value"] == pytest.approx(2)
    assert (rows["cost"]["least"], rows["cost"]["most"]) == (10, 90)
    assert {name: rows[name]["processes"] for name in ("slow", "fast", "failing")} == {
        "slow": 1,
        "fast": 3,
        "failing": 0,
    }
    assert saved["failures"] == ["c: the answer of wrong differs from that of slow"]


def test_only_the_filled_contender_finds_a_cache_and_only_as_it_was_filled(scripted):
    found = {"cost": [], "cost-filled": []}

    def start(name, cache):
        found[name].append(os.listdir(cache))
        (cache / "later").touch()
        return sample(0.1)

    scripted({name: lambda cache, name=name: start(name, cache) for name in found}, lambda c: (c / "kernel").touch())
    assert found == {"cost": [[]] * 3, "cost-filled": [["kernel"]] * 3}


def test_an_interrupted_query_gives_a_bound_and_a_ratio_without_it(scripted):
    saved, _ = scripted({"peer": lambda _: sample(0.2, 1), "cost": lambda _: sample(0.1, 0.3)})
    figure, (row,) = figures(saved)["g, empty cache, worst"], list(saved["tables"].values())[1]
    assert (figure["value"], figure["bound"]) == (pytest.approx(3), True)
    assert (row["interrupted"], row["ratio on the rest"]) == ("1 of 2", pytest.approx(2))


@pytest.mark.slow
def test_an_einsum_a_model_and_a_command_run_on_stand_ins(bench):
    script = (FOLDER / "scipy_triangles.py").as_posix()
    cases = f"""{SQUARE}peers = ["scipy"]
[[case]]
name = "model"
model = {{ data = "m.uai", side = 2 }}
peers = ["opt_einsum"]
[[case]]
name = "run"
command = {{ arguments = ["run", "ij,jk,ki->", "{{}}", "--simple-graph"], script = "{script}" }}
operands = ["G"]
"""
    saved = bench(f"processes = 1\n{HEADING}{cases}", "--contenders", "cost,peers")
    ours = [row for row in saved["tables"]["Contenders"] if row["contender"] == "cost"]
    assert [row["agrees"] for row in ours] == [True] * 3 and saved["synthetic"]
    assert ours[0]["slowest of 2 to 10"] >= ours[0]["second ms"]


def test_a_peers_process_has_no_engine_and_can_exit_normally(tmp_path):
    (tmp_path / "spy.py").write_text(f"""
import atexit, os, runpy, sys
def spy(*arguments):
    atexit.register(os.mkdir, os.path.join(os.environ["EINPLAN_CACHE_DIR"], "at exit"))
    passes = runpy.run_path({first_calls.__file__!r})["peer"](*arguments)
    return lambda: passes() and [name for name in sys.modules if name.startswith("optimizer.")]
""")
    with Interpreter(60, 1e10, cache=tmp_path) as process:
        process.prepare(Recipe("spy", ("numpy", [("i->", [np.ones(2)])], None, False, None), tmp_path / "spy.py"))
        assert all(name.startswith("optimizer._bench") for name in process.result())
        process.exit()
    assert (tmp_path / "at exit").is_dir()


def test_a_model_is_summed_with_its_evidence_fixed(tmp_path):
    """The second variable is observed, and the fourth is in no factor."""
    (tmp_path / "m.uai.gz").write_bytes(gzip.compress(b"MARKOV 4 2 3 2 5 3 2 0 1 1 1 1 2 6 1 2 3 4 5 6 3 7 8 9 2 1 1"))
    (tmp_path / "m.uai.evid.gz").write_bytes(gzip.compress(b"1 1 2"))
    (einsum,) = Store(tmp_path, tmp_path).einsums(Case(name="m", model=Model(data="m.uai.gz")), {})
    letters = dict(zip(sorted(set(einsum.subscripts) - set(",->")), "abc", strict=True))
    assert np.einsum(einsum.subscripts.translate(str.maketrans(letters)), *einsum.arrays()) == (3 + 6) * 9 * 2 * 5


def test_the_sparse_cases_are_those_of_the_workloads():
    workloads = {case.name: case for case in read_config(FOLDER / "workloads.toml").case}
    for case in read_config(FOLDER / "first-answer.toml").named("sparse"):
        for field in ("einsum", "operands", "sizes", "peer_path"):
            assert getattr(case, field) == getattr(workloads[case.name], field)
