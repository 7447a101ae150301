import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from optimizer._bench.config import read_config

FOLDER = Path(__file__).parents[2] / "bench_configs"
CASES = {case.program.name: case for case in read_config(FOLDER / "programs.toml").case}
QUICK = "timing_seconds = 0.001\nwarmup_seconds = 0\nrounds = 1\nprocesses = 1\n"


def graph():
    """Its first vertex has no edges."""
    upper = np.triu(np.random.default_rng(0).random((40, 40)) < 0.15, 1)
    upper[0] = False
    return sp.csr_array((upper | upper.T).astype(float))


def jaccard(A):
    shared, degrees = A @ A, A.sum(axis=1)
    return (shared / np.maximum(degrees[:, None] + degrees - shared, 1)).max(axis=1)


# For each program: tensors, sizes, and its value on dense operands.
TINY = {
    "jaccard": ([graph()], {}, jaccard),
    "kl_divergence": ([graph()], {"rank": 3}, lambda X, W, H: (-X * np.log(W @ H.T) - X + W @ H.T).sum()),
    "best_inner_product": ([], {"points": 50, "features": 2}, lambda Q: (Q @ Q.T).max(axis=1)),
    "manhattan": ([], {"points": 30, "features": 4}, lambda P: abs(P[:, None] - P).sum(axis=2)),
    "scale_clip_project": (
        [sp.random_array((400, 30), density=0.004, format="csr", rng=0)],
        {"outputs": 2},
        lambda X, mean, scale, W: np.minimum((X - mean) / scale, 10) @ W,
    ),
    "deviation": ([], {"rows": 90, "columns": 5}, lambda X, _: X.std(axis=0, dtype=float)),
}


def job(name):
    tensors, sizes, formula = TINY[name]
    operands = runpy.run_path(str(FOLDER / "jobs" / "operands.py"))[name](*tensors, **sizes)
    return operands, formula(*(operand.toarray() if sp.issparse(operand) else operand for operand in operands))


@pytest.mark.parametrize(("name", "peer"), [(name, peer) for name, case in CASES.items() for peer in case.peers])
def test_a_peer_gives_the_formulas_value(name, peer, monkeypatch):
    if not find_spec(peer.partition("-")[0]):
        pytest.skip("the peer is not installed")
    monkeypatch.syspath_prepend(FOLDER / "jobs")
    import peers

    for constant in vars(peers):
        if constant.endswith(("_ROWS", "_ENTRIES", "TILE")):
            monkeypatch.setattr(peers, constant, 7)
    operands, expected = job(name)
    found = getattr(peers, f"{name}_{peer.replace('-', '_')}")(*operands)
    np.testing.assert_allclose(found, expected, rtol=CASES[name].program.tolerance, atol=1e-12)


def manhattan(suite, peers):
    program = f'{{ folder = "{(FOLDER / "jobs").as_posix()}", name = "manhattan" }}'
    case = f'[[case]]\nname = "m"\nprogram = {program}\nsizes = {{ points = 20, features = 3 }}\npeers = {peers}'
    return f'suite = "{suite}"\n{QUICK}{case}'


@pytest.mark.slow
def test_ratios_are_to_the_fastest_peer_and_an_absent_one_is_named(bench):
    saved = bench(manhattan("programs", ["scipy", "scipy-threads", "absent"]))
    rows = {row["contender"]: row for row in saved["tables"]["Contenders"]}
    assert [rows[name]["agrees"] for name in ("scipy-threads", "cost", "cost-tensors")] == [True] * 3
    assert saved["tables"]["Summary: raw arrays on both sides"][0]["note"] == "absent is not installed"
    figures = {figure["name"]: figure["value"] for figure in saved["figures"]}
    for kind in ("repeated", "first call"):
        fastest = min(rows[name][f"{kind} ms"] for name in ("scipy", "scipy-threads"))
        assert figures[f"{kind}, geometric mean"] == pytest.approx(fastest / rows["cost"][f"{kind} ms"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
@pytest.mark.slow
def test_the_limit_is_the_result_and_the_headroom(bench):
    (row,) = bench(manhattan("program-memory", ["scipy"]))["tables"]["Programs under a memory limit"]
    assert row["limit MB"] == pytest.approx(150 + 8 * 20 * 20 / 1e6, rel=1e-9)
    assert row["growth/limit"] == pytest.approx(
        max(row["growth MB"], row["with the compiler loaded"]) / row["limit MB"]
    )
    assert row["time/unlimited"] == pytest.approx(row["ms"] / row["unlimited ms"])


@pytest.mark.slow
def test_a_failure_or_a_wrong_answer_is_a_row_with_no_ratio(bench, tmp_path):
    (tmp_path / "operands.py").write_text("wrong = refused = lambda: (1.0,)")
    (tmp_path / "peers.py").write_text("wrong_numpy = refused_numpy = lambda x: x")
    (tmp_path / "programs.py").write_text("wrong = lambda x: x + 1e-6\ndef refused(x): raise MemoryError('too large')")
    cases = "".join(
        f'[[case]]\nname = "{name}"\nprogram = {{ folder = ".", name = "{name}" }}\npeers = ["numpy"]\n'
        for name in ("wrong", "refused")
    )
    saved = bench(f'suite = "programs"\n{QUICK}{cases}', "--contenders", "cost,peers", exit_code=1)
    assert saved["failures"] == ["wrong: cost: the answer differs", "refused: cost: MemoryError: too large"]
    assert [(figure["name"], figure["value"]) for figure in saved["figures"]] == [("programs with no ratio", 2)]
