"""Derivatives of random programs against finite differences."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer import compute, grad, jacobian, jvp
from tests.arrays import SCHEDULERS, densified
from tests.gradients.programs import Program, assert_near
from tests.programs.trees import whimsical_costs

seeds = st.integers(0, 2**32)
few = settings(max_examples=settings().max_examples // 8)


def inner(arrays, direction):
    return sum((densified(array) * own).sum() for array, own in zip(arrays, direction, strict=True))


@settings(max_examples=settings().max_examples // 4)
@given(seed=seeds, scheduler=st.sampled_from(SCHEDULERS), whimsical=st.booleans())
def test_gradients(seed, scheduler, whimsical):
    program = Program(seed)
    y, weights, direction = program(program.lazies), program.rng.normal(size=program.shape), program.direction()
    with whimsical_costs(seed) if whimsical else contextlib.nullcontext():
        value, *gradients = compute([y, *grad(y, program.lazies, weights)], scheduler=scheduler, cache=False)
    assert_near(value, program(program.dense), 9)
    assert_near(inner(gradients, direction), (program.slope(program, direction) * weights).sum())
    for gradient, operand, dense in zip(gradients, program.operands, program.dense, strict=True):
        assert gradient.shape == dense.shape
        assert getattr(gradient, "nnz", None) == (getattr(operand, "nnz", None) if dense.ndim else None)


@few
@given(seed=seeds)
def test_directional_derivatives(seed):
    program = Program(seed)
    direction = program.direction()
    plan = optimizer.plan(jvp(program(program.lazies), program.lazies, direction))
    stored = optimizer.Plan.from_json(plan.to_json())
    assert_near(stored(*plan._arrays), program.slope(program, direction))


@pytest.mark.slow
@few
@given(seed=seeds, multiplied=st.booleans())
def test_jacobians(seed, multiplied):
    program = Program(seed)
    direction, jacobians = program.direction(), jacobian(program(program.lazies), program.lazies)
    pairs = zip(jacobians if multiplied else map(densified, compute(jacobians)), direction, strict=True)
    found = sum(np.tensordot(matrix, own, own.ndim) for matrix, own in pairs)
    assert_near(compute(found) if multiplied else found, program.slope(program, direction))


@few
@given(seed=seeds)
def test_hessian_vector_products(seed):
    program = Program(seed, ())
    first, second = program.direction(), program.direction()
    gradients = grad(program(program.lazies), program.lazies)
    along = sum((gradient * own).sum() for gradient, own in zip(gradients, first, strict=True))
    expected = program.slope(lambda arrays: differenced(program, arrays, first), second, 1e-4)
    assert_near(inner(compute(grad(along, program.lazies)), second), expected, 3)


def differenced(program, arrays, direction, step=1e-4):
    ahead, behind = (program([x + h * t for x, t in zip(arrays, direction, strict=True)]) for h in (step, -step))
    return (ahead - behind) / (2 * step)
