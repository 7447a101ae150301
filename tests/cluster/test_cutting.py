"""The grids that the cost model chooses."""

import math

import optimizer
from optimizer._bench.cluster_grids import predicted_grid
from optimizer._plan.request import Machines


def grid_for(subscripts, shapes, machines):
    return predicted_grid(subscripts, [optimizer.TensorStats(shape) for shape in shapes], machines, on_client=False)[0]


def test_the_large_operand_is_cut_and_the_small_one_shared():
    assert grid_for("ij,jk->ik", [(10**7, 500), (500, 500)], Machines(6, 6)) == {"i": 6}


def test_a_long_sum_is_cut_and_its_parts_added():
    assert grid_for("ij,jk->ik", [(200, 10**7), (10**7, 200)], Machines(8, 8)) == {"j": 8}


def test_many_workers_get_a_grid_to_save_communication():
    grid = grid_for("ij,jk->ik", [(40_000, 40_000)] * 2, Machines(64, 64))
    assert len(grid) > 1 and math.prod(grid.values()) % 64 == 0


def test_parts_are_made_small_enough_to_hold():
    grid = grid_for("i,j->ij", [(10**5,), (10**5,)], Machines(2, 2, part_bytes=1e9))
    assert 8e10 / math.prod(grid.values()) <= 1e9


def test_a_tiny_einsum_is_not_cut():
    assert grid_for("ij,jk->ik", [(10, 10)] * 2, Machines(8, 8)) == {}
