"""Formats, written as one letter for each level, outermost first: `d` is dense and `c` is compressed.

A format is all dense, or `d?c+d*`. The levels up to the last `c` are the *sparse part*, a tree of
fibres that loops must visit from the top. The rest is the *tail*, a dense block under each entry.
"""

import re

_VALID = re.compile(r"d*|d?c+d*")
# A dense root costs a word a row whatever the entries, so it is kept to this many rows an entry.
_ROWS_PER_ENTRY = 8
_FREE_ROWS = 1 << 16
# A sparse result with more rows than this is a coo_array.
MOST_CSR_ROWS = 1 << 27


def is_valid(levels: str) -> bool:
    return _VALID.fullmatch(levels) is not None


def sparse_depth(levels: str) -> int:
    return levels.rfind("c") + 1


def is_addressable(size: int, entries: float) -> bool:
    """Whether an array with one slot for each coordinate is affordable beside so many entries."""
    return size < 2**31 and size <= max(_FREE_ROWS, _ROWS_PER_ENTRY * entries)


def sparse_levels(root_size: int, depth: int, entries: float, tail: int = 0) -> str:
    root = "d" if depth > 1 and is_addressable(root_size, entries) else "c"
    return root + "c" * (depth - 1) + "d" * tail


def describe(levels: str) -> str:
    if "c" not in levels:
        return "dense" if levels else "scalar"
    return {"c": "sparse", "dc": "csr", "cc": "dcsr"}.get(levels, f"csf({levels})")
