"""The resident memory of a new process grows by no more than the limit allows."""

import importlib
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.arrays import DATA, needs_data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench_configs")
    return importlib.import_module("memory")


@needs_data
def test_four_cycles_of_enron_with_the_compiler_counted(bench):
    growth, _, cycles = bench.run_afresh(bench.CASES["4-cycles"], 100e6, DATA, 1e-9)
    assert cycles == 392_733_066 and growth <= 110e6


@needs_data
def test_attempts_at_a_block_that_is_too_large_leave_nothing_resident(bench):
    growth, _, walks = bench.run_afresh(bench.CASES["A·A to a file"], 150e6, DATA, 1e-9)
    assert walks == (bench.enron(DATA).sum(0) ** 2).sum() and growth <= 170e6


def test_a_dense_network_that_needs_slicing(bench):
    case = bench.Case(bench.TETRAHEDRON, partial(bench.tetrahedron, 56), 40e6)
    (free, _, expected), (growth, _, total) = (bench.run_afresh(case, limit, None, 0) for limit in (None, 40e6))
    assert total == pytest.approx(expected) and growth <= 44e6 < free


def test_a_mapped_operand_is_read_slice_by_slice(bench):
    case = bench.Case("ij,jk->ik", partial(bench.mapped_matrix, 15_000), 30e6)
    growth, _, total = bench.run_afresh(case, 30e6, None, 0)
    assert total == pytest.approx(15_000 * 1000 * 16 / 4, rel=0.02) and growth <= 33e6
