"""A program's plan: explaining, measuring, comparing, storing and reading it."""

import contextlib
import json
import pickle
import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import optimizer
from optimizer import Plan, TensorStats
from tests.arrays import random_sparse
from tests.programs.trees import assert_same

SAMPLES = Path(__file__).parents[1] / "samples"
TEXT = """
L[] = sum[i,j] (X[i,j] - sum[r] U[i,r]*V[j,r])^2
y[i] = sum[j,r] exp(X[i,j]) * V[j,r] + max[j] X[i,j]
"""
X = random_sparse((900, 700), 2000)
U, V = np.random.default_rng(0).random((900, 3)), np.random.default_rng(1).random((700, 3))


def check(results, X=X, U=U):
    dense = X if isinstance(X, np.ndarray) else X.toarray()
    assert_same(results[0], ((dense - U @ V.T) ** 2).sum())
    assert_same(results[1], (np.exp(dense) @ V).sum(axis=1) + dense.max(axis=1))


def test_steps_are_numbered_in_one_sequence_under_the_programs_names():
    plan = optimizer.plan(TEXT, X, U, V)
    made = [step.formula.partition("[")[0] for step in plan.steps]
    assert len(set(made)) == len(made)
    assert {"L", "y"} < set(made)
    for number, step in enumerate(plan.steps):
        assert f"step {number}: {step.formula}\n" in plan.explain()
        for tensor in step.inputs:
            assert ["X", "U", "V", *made[:number]][tensor] in step.formula.partition(" = ")[2]
    assert plan.flops == pytest.approx(sum(step.flops for step in plan.steps))
    assert "  | " in plan.explain(loops=True)


def test_a_profile_sets_each_step_beside_its_estimate():
    plan = optimizer.plan(TEXT, X, U, V)
    profile = plan.analyze(X, U, V)
    check(profile.result)
    assert [step.formula for step in profile.steps] == [step.formula for step in plan.steps]
    assert profile.flops == pytest.approx(plan.flops, rel=0.2)
    assert profile.explain().count("  actual ") == len(plan.steps)
    assert optimizer.analyze(TEXT, X, U, V, cache=False).phases["planning"] > 0


def test_a_plan_from_statistics_is_right_for_any_operands_of_its_shapes():
    plan = optimizer.plan(TEXT, TensorStats(X.shape, 5), TensorStats(U.shape), TensorStats(V.shape))
    check(plan(X.tocsc(), U, V))
    check(pickle.loads(pickle.dumps(plan))(X.toarray(), U, V))
    check(plan(X, (U * 4).astype(int), V), U=(U * 4).astype(int))
    with pytest.raises(ValueError, match=r"operand U has the shape \(700, 3\)"):
        plan(X, V, V)


def test_a_plan_of_lazy_arrays_runs_on_them_or_on_others_like_them():
    plan = optimizer.plan(optimizer.exp(optimizer.lazy(X)) @ V)
    assert_same(plan(), np.exp(X.toarray()) @ V)
    assert_same(plan(X * 2, V), np.exp(X.toarray() * 2) @ V)
    with pytest.raises(TypeError, match="planned types"):
        plan(X.toarray(), V)


def test_schedulers_are_compared(monkeypatch):
    monkeypatch.setattr("optimizer._api.stopwatch._MOST_REPEATS", 1)
    comparison = optimizer.compare(TEXT, X, U, V, backend="reference")
    assert comparison.agree
    assert comparison.schedulers["cost"].profile.flops < comparison.schedulers["default"].profile.flops / 20
    assert "The results agree" in str(comparison)
    assert optimizer.compare((optimizer.lazy(optimizer.stats(X)) + 1).sum()).agree is None


def test_the_stored_sample_still_runs():
    plan = Plan.from_json((SAMPLES / "program-plan-v1.json").read_text())
    check(plan(X, U, V))
    assert plan.computes(TEXT.replace("X", "Z"), X, U, V)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        if isinstance(node[key], dict | list):
            yield from places(node[key])
        if key != "schedule":
            yield node, key


def test_a_damaged_plan_is_refused_or_still_runs():
    sample = (SAMPLES / "program-plan-v1.json").read_text()
    chooser, refused = random.Random(0), 0
    values = [
        0,
        1,
        2,
        -1,
        10**30,
        None,
        [],
        [0],
        "sparse",
        "dense",
        "filled",
        "map",
        "mask",
        "fold",
        "max",
        "int8",
        "?",
    ]
    for _ in range(300):
        document = json.loads(sample)
        node, key = chooser.choice(list(places(document[chooser.choice(["program", "chosen", "chosen"])])))
        node[key] = chooser.choice(values)
        try:
            plan = Plan.from_json(json.dumps(document))
        except optimizer.EinplanError:
            refused += 1
            continue
        assert plan.explain()
        with contextlib.suppress(optimizer.EinplanError):
            assert len(plan(X, U, V, backend="reference")) == 2
    assert refused > 150


@pytest.mark.parametrize(("field", "value"), [("version", 2), ("kind", "other"), ("stages", []), ("chosen", None)])
def test_a_plan_of_another_form_is_refused(field, value):
    document = json.loads((SAMPLES / "program-plan-v1.json").read_text()) | {field: value}
    with pytest.raises(optimizer.EinplanError, match="the plan"):
        Plan.from_json(json.dumps(document))


def test_a_notebook_draws_an_einsum_and_prints_a_program():
    assert ElementTree.fromstring(optimizer.plan("ij,jr->ir", X, V)._repr_svg_()).tag.endswith("svg")
    assert optimizer.plan(TEXT, X, U, V)._repr_svg_() is None


def test_a_scaled_product_has_the_path_of_the_product():
    assert optimizer.plan(2 * optimizer.lazy(np.ones((9, 9))) @ np.ones((9, 4))).path in ([(0, 1)], [(0, 1, 2)])


def test_a_program_refuses_an_unknown_path_finder():
    with pytest.raises(ValueError, match="optimize"):
        optimizer.einsum("y[i] = x[i] + 1", np.ones(2), optimize="zzz")


def test_a_product_with_many_rows_under_each_slice_is_not_cut_across():
    """Each further cut would read the whole tensor again."""
    X = optimizer.lazy(optimizer.TensorStats((60,) * 4))
    factors = [optimizer.lazy(optimizer.TensorStats((60, 32))) for _ in range(4)]
    subscripts = "ijkl,jr,kr,lr->ir", "ijkl,ir,kr,lr->jr", "ijkl,ir,jr,lr->kr", "ijkl,ir,jr,kr->lr"
    results = [optimizer.einsum(each, X, *factors[:mode], *factors[mode + 1 :]) for mode, each in enumerate(subscripts)]
    schedule = optimizer.plan(results)._schedule
    assert {schedule.sizes[cut.along] for partition in schedule.partitions for cut in partition.cuts} == {60}
