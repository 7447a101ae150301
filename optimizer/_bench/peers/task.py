"""What a peer is asked to compute, and what it hands back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

Path = tuple[tuple[int, int], ...]


class Task(NamedTuple):
    subscripts: str
    arrays: list[Any]
    path: Path | None = None  # an expert's order, in opt_einsum's form
    idiom: Any = None  # if it has been recognised beforehand, to keep that off the clock

    @property
    def terms(self) -> list[str]:
        return self.subscripts.split("->")[0].split(",")

    @property
    def output(self) -> str:
        return self.subscripts.split("->")[1]

    @property
    def sizes(self) -> dict[str, int]:
        return {x: n for t, a in zip(self.terms, self.arrays, strict=True) for x, n in zip(t, a.shape, strict=True)}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(self.sizes.__getitem__, self.output))

    @property
    def is_dense(self) -> bool:
        return not any(map(sp.issparse, self.arrays))

    def converted(self, convert: Callable[[Any], Any]) -> list[Any]:
        """A repeated operand is converted once."""
        done = {key: convert(array) for key, array in {id(array): array for array in self.arrays}.items()}
        return [done[id(array)] for array in self.arrays]


class Prepared(NamedTuple):
    """Only `call` is timed. `export` turns its result into a NumPy or SciPy value, to be checked."""

    call: Callable[[], Any]
    export: Callable[[Any], Any] = lambda result: result
    interrupt: Callable[[], None] | None = None  # makes `call` raise, from another thread


def is_all_ones(array: Any) -> bool:
    return sp.issparse(array) and bool(np.all(array.data == 1))
