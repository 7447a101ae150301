"""The characters that opt_einsum takes as labels."""

import numpy as np
import opt_einsum
import pytest
import scipy.sparse as sp

import optimizer
from optimizer._frontend.subscripts import parse

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("subscripts", ["a1,1b->ab", "01,12->20", "a1,10", "9a,aB", "21,10", "...1,1b", "é1,1Z"])
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_digits_are_labels(subscripts, kind):
    expected = opt_einsum.contract(subscripts, A, B)
    plan = optimizer.Plan.from_json(optimizer.plan(subscripts, kind(A), B).to_json())
    assert plan.computes(subscripts, A, B)
    np.testing.assert_array_equal(plan(kind(A), B), expected)
    np.testing.assert_array_equal(optimizer.einsum(subscripts, kind(A), B), expected)
    np.testing.assert_array_equal(optimizer.compute(optimizer.einsum(subscripts, optimizer.lazy(kind(A)), B)), expected)


def test_digits_and_interleaved_integers_are_spelled_apart():
    assert optimizer.plan("a1,12->a2", A, B).explain().startswith("a1,12->a2")
    assert optimizer.plan(A, [1, 2], B, [2, 12]).explain().startswith("1 2,2 12->1 12")


def test_generated_symbols_go_on_through_the_spaces_of_unicode():
    symbols = tuple(map(opt_einsum.get_symbol, range(13_000)))
    assert parse(",".join(symbols)).inputs == tuple(zip(symbols))
    assert parse("i\u2003j").inputs == (("i", "j"),)
