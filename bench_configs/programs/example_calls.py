"""The calls that time the example programs. They run against any checkout, so they use only public names."""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import optimizer

Call = Callable[[], Any]
example = runpy.run_path(str(Path(__file__).with_name("examples.py")))["example"]


def low_rank_loss(X: Any, U: np.ndarray, V: np.ndarray) -> Call:
    squared_error = example("low_rank_loss").squared_error
    return lambda: optimizer.compute(squared_error(X, U, V))


def cp_als(entries: Any, start: list[np.ndarray], sweeps: int) -> Call:
    """Gives the fit alone, which rounding moves less than it does the factors."""
    decompose, tensor = example("cp_als").cp_als, optimizer.Tensor(entries)
    return lambda: decompose(tensor, start, sweeps)[1]


def all_mttkrps(X: np.ndarray, factors: list[np.ndarray], together: bool) -> Call:
    mttkrps = example("all_mttkrps").mttkrps
    if together:
        return partial(optimizer.compute, mttkrps(optimizer.lazy(X), factors))
    return partial(mttkrps, X, factors)


def star_join(keys: list[Any], tables: list[np.ndarray], weights: np.ndarray, as_tensors: bool) -> Call:
    program = example("star_join").predictions_and_gram
    held = list(map(optimizer.Tensor, keys)) if as_tensors else keys
    return lambda: optimizer.compute(program(held, tables, weights))


def search(name: str, graph: Any, source: int) -> Call:
    return partial(getattr(example("shortest_paths"), name), optimizer.Tensor(graph), source)
