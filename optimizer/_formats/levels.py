"""Formats. A tensor has one level for each axis, outermost first, and each level is dense or compressed."""

import re
from typing import Any, NamedTuple

# A dense root costs a word a row whatever the entries, so it is kept to this many rows an entry.
_ROWS_PER_ENTRY = 8
_FREE_ROWS = 1 << 16
# A sparse result with more rows than this is a coo_array.
MOST_CSR_ROWS = 1 << 27


class Levels(NamedTuple):
    """In JSON and in explanations it is spelled with a letter for each level: `d` is dense and `c` is compressed."""

    depth: int = 0  # of the sparse part: a tree of fibres, which loops must visit from the top
    tail: int = 0  # the axes of the dense block under each entry
    dense_root: bool = False  # the tree has a fibre for every coordinate of its first axis

    def is_compressed(self, level: int) -> bool:
        return self.dense_root <= level < self.depth

    def __str__(self) -> str:
        return "d" * self.dense_root + "c" * (self.depth - self.dense_root) + "d" * self.tail

    @classmethod
    def parse(cls, letters: str) -> "Levels":
        if not re.fullmatch(r"d*|d?c+d*", letters):
            raise ValueError("levels are all d, or a run of c after at most one d")
        depth = letters.rfind("c") + 1
        return cls(depth, len(letters) - depth, depth > 0 and letters[0] == "d")

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: Any) -> Any:
        from pydantic import AfterValidator

        return AfterValidator(cls.parse).__get_pydantic_core_schema__(str, handler)


SPARSE_VECTOR, CSR, DCSR = Levels(1), Levels(2, 0, True), Levels(2)


def dense_levels(axes: int) -> Levels:
    return Levels(0, axes)


def is_addressable(size: int, entries: float) -> bool:
    """Whether an array with one slot for each coordinate is affordable beside so many entries."""
    return size < 2**31 and size <= max(_FREE_ROWS, _ROWS_PER_ENTRY * entries)


def sparse_levels(root_size: int, depth: int, entries: float, tail: int = 0) -> Levels:
    return Levels(depth, tail, depth > 1 and is_addressable(root_size, entries))


def describe(levels: Levels) -> str:
    if not levels.depth:
        return "dense" if levels.tail else "scalar"
    return {SPARSE_VECTOR: "sparse", CSR: "csr", DCSR: "dcsr"}.get(levels, f"csf({levels})")
