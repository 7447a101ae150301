"""Symmetry, distinct indices and conditions against brute force."""

import contextlib
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer._planner.contraction import symmetry
from optimizer._planner.rules import exclusion
from tests.arrays import SCHEDULERS
from tests.programs.trees import whimsical_costs
from tests.subgraphs.brute_force import COMPARISONS, assert_same, random_case, unequal

seeds, backends = st.integers(0, 2**32), st.sampled_from(["reference"] * 3 + ["compiled"])
some = settings(max_examples=settings().max_examples // 2)


def stored(plan):
    return optimizer.Plan.from_json(plan.to_json())


@some
@given(seed=seeds, backend=backends)
def test_one_order_of_an_orbit_stands_for_all(seed, backend):
    case = random_case(seed, cliques=True)
    with mock.patch.object(symmetry, "_STEPS_PER_ORBITS", -1000):
        plan = optimizer.plan(case.subscripts, *case.operands, semiring=case.semiring, output="dense", cache=False)
    assert_same(plan(*case.operands, backend=backend), case.value())
    # The same plan, where neither symmetry nor sameness holds.
    others = case._replace(operands=[x[::-1] if n == 0 else x for n, x in enumerate(case.operands)])
    assert_same(plan(*others.operands, backend="reference"), others.value())


@some
@given(seed=seeds, backend=backends)
def test_distinct_indices(seed, backend):
    case, rng = random_case(seed), np.random.default_rng(seed)
    labels = case.labels if seed % 3 else "".join(rng.permutation(case.labels)[:3])
    options = {"semiring": case.semiring, "output": "dense", "scheduler": SCHEDULERS[seed % 7 // 3], "cache": False}
    with whimsical_costs(seed) if seed % 2 else contextlib.nullcontext(), mock.patch.object(exclusion, "_RUNS", 1e30):
        plan = stored(optimizer.plan(case.subscripts, *case.operands, distinct=seed % 3 > 0 or labels, **options))
    assert_same(plan(*case.operands, backend=backend), case.value(unequal(labels)))
    others = case._replace(operands=[x[::-1] if x.ndim == 2 else case.operands[-1] for x in case.operands])
    assert_same(plan(*others.operands, backend="reference"), others.value(unequal(labels)))


@some
@given(seed=seeds, backend=backends)
def test_conditions_in_text(seed, backend):
    case, rng = random_case(seed), np.random.default_rng(seed)
    pairs = [rng.permutation(case.labels)[:2] for _ in range(rng.integers(1, 4))]
    conditions = [(left, str(rng.choice(list(COMPARISONS))), right) for left, right in pairs]
    options = {"semiring": case.semiring, "output": "dense", "scheduler": SCHEDULERS[seed % 7 // 3], "cache": False}
    text, named = case.text(conditions)
    with whimsical_costs(seed) if seed % 2 else contextlib.nullcontext():
        plan = stored(optimizer.plan(text, named, **options))
    assert plan.explain(loops=True)
    assert_same(plan(named, backend=backend), case.value(conditions))
