"""The calls that a `Recipe` can name. They run against any checkout, so they use only public names.

`optimizer` is imported where it is needed, which keeps it out of a peer's process.
"""

import importlib
import runpy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

Call = Callable[[], Any]
Query = tuple[str, Sequence[Any]]  # subscripts and operands
Held = Literal["raw", "sparse", "all"]  # which operands become `Tensor`s before the clock starts


def hold(groups: Sequence[Sequence[Any]], held: Held) -> list[list[Any]]:
    """A path stands for a mapped `.npy` file. An operand that is repeated, in any of the groups, stays one object."""
    import optimizer

    def convert(operand: Any) -> Any:
        if isinstance(operand, Path):
            return np.load(operand, mmap_mode="r")
        wanted = held == "all" or (held == "sparse" and not isinstance(operand, np.ndarray))
        return optimizer.Tensor(operand) if wanted else operand

    distinct = {id(operand): operand for group in groups for operand in group}
    converted = {key: convert(operand) for key, operand in distinct.items()}
    return [[converted[id(operand)] for operand in group] for group in groups]


def _each(function: Callable[..., Any], queries: list[Query], groups: list[list[Any]], options: dict[str, Any]) -> Call:
    calls = [partial(function, query[0], *group, **options) for query, group in zip(queries, groups, strict=True)]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def einsums(queries: list[Query], held: Held, options: dict[str, Any]) -> Call:
    import optimizer

    return _each(optimizer.einsum, queries, hold([operands for _, operands in queries], held), options)


def plans_from_json(queries: list[Query], options: dict[str, Any]) -> Call:
    import optimizer

    groups = hold([operands for _, operands in queries], "all")
    distinct = {id(tensor): tensor for group in groups for tensor in group}
    sent = {key: optimizer.TensorStats.from_json(optimizer.stats(tensor).to_json()) for key, tensor in distinct.items()}
    described = [[sent[id(tensor)] for tensor in group] for group in groups]
    return _each(optimizer.plan, queries, described, options | {"cache": False})


def plans_from_counts(queries: list[Query], options: dict[str, Any]) -> Call:
    """Each operand is a shape, and a number of entries or None."""
    import optimizer

    described = [[optimizer.TensorStats(*operand) for operand in operands] for _, operands in queries]
    return _each(optimizer.plan, queries, described, options | {"cache": False})


def program(
    file: Path, name: str, operands: Sequence[Any], held: Held, options: dict[str, Any], compiler_loaded: bool = False
) -> Call:
    import optimizer

    if compiler_loaded:
        optimizer.einsum("i->", np.ones(2), backend="compiled")
    return partial(runpy.run_path(str(file))[name], *hold([operands], held)[0], **options)


def peer(file: Path, name: str, operands: Sequence[Any], package: str) -> Call:
    importlib.import_module(package)
    return partial(runpy.run_path(str(file))[name], *operands)
