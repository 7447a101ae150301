"""Random expression trees against NumPy."""

import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import optimizer
from tests.arrays import SCHEDULERS
from tests.programs.trees import Forest, assert_same, whimsical_costs

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
DTYPES = ["bool", "int8", "uint8", "int64", "float32", "float64", "float64", "complex128"]
seeds = st.integers(0, 2**32)
quick = settings(max_examples=settings().max_examples * 2 // 3)


def grown(forest):
    return [forest.tree(forest.shape(), forest.random.randint(1, 4)) for _ in range(forest.random.choice([1, 1, 2, 3]))]


def assert_all_same(pairs, results):
    for pair, result in zip(pairs, results, strict=True):
        assert_same(result, pair.dense)


@quick
@given(seed=seeds, scheduler=st.sampled_from(SCHEDULERS))
def test_trees_agree_with_numpy(seed, scheduler):
    pairs = grown(Forest(seed, DTYPES))
    assert_all_same(pairs, optimizer.compute([pair.lazy for pair in pairs], scheduler=scheduler))


@quick
@given(seed=seeds, exact=st.booleans())
@example(seed=621, exact=False)
def test_every_rewrite_keeps_the_answer(seed, exact):
    pairs = grown(Forest(seed, DTYPES if exact else ["float64"], exact))
    with whimsical_costs(seed):
        assert_all_same(pairs, optimizer.compute([pair.lazy for pair in pairs], cache=False))


@settings(max_examples=settings().max_examples // 4)
@given(seed=seeds, whimsical=st.booleans(), backend=st.sampled_from(["reference", "reference", "compiled"]))
def test_plans_survive_json_and_bound_their_results(seed, whimsical, backend):
    pairs = grown(Forest(seed, DTYPES))
    with whimsical_costs(seed) if whimsical else contextlib.nullcontext():
        plan = optimizer.plan([pair.lazy for pair in pairs])
    stored = optimizer.Plan.from_json(plan.to_json())
    assert stored == plan
    assert stored.explain(loops=True) == plan.explain(loops=True)
    profile = stored.analyze(*plan._arrays, backend=backend)
    assert_all_same(pairs, profile.result)
    assert sum(int((pair.dense != 0).sum()) for pair in pairs) <= plan.output_nnz_bound + 1e-6
