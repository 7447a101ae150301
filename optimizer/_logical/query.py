"""An einsum as a hypergraph: indices are the vertices and operands are the edges."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_letters

Indices = tuple[int, ...]
# Counts are floats, and are capped here so that the product of two cannot overflow.
HUGE = 1e150


@dataclass(frozen=True, slots=True)
class Query:
    """Indices are numbered by first appearance, so queries that differ only in their labels are equal."""

    inputs: tuple[Indices, ...]
    output: Indices
    sizes: tuple[int, ...]
    labels: tuple[str, ...] = field(compare=False)
    distinct: Indices = ()  # only the terms in which these all differ count

    def shape(self, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.sizes[index] for index in indices])

    def spell(self, indices: Iterable[int]) -> str:
        return spell([self.labels[index] for index in indices], among=self.labels)

    def __str__(self) -> str:
        return ",".join(map(self.spell, self.inputs)) + "->" + self.spell(self.output)


def spell(term: Sequence[str], among: Sequence[str] = ()) -> str:
    """Spaces set off the integers of an interleaved call. Digits `among` letters cannot be those."""
    short = all(label == "..." or len(label) == 1 for label in term)
    integers = any(map(str.isdigit, term)) and all(label[0] == "." or label[0].isdigit() for label in among or term)
    return ("" if short and not integers else " ").join(term)


def letter(index: int) -> str:
    """A label for an index that has none: i, j, k and so on."""
    return (ascii_letters[8:26] + ascii_letters[:8] + ascii_letters[26:])[index] if index < 52 else chr(0xC0 + index)


def cells(sizes: Iterable[int]) -> float:
    return float(min(math.prod(sizes), HUGE))


@lru_cache(maxsize=4096)
def mask_of(indices: Indices) -> int:
    """Sets of indices are bit masks."""
    mask = 0
    for index in indices:
        mask |= 1 << index
    return mask


@lru_cache(maxsize=4096)
def members(mask: int) -> Indices:
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return tuple(found)


class Cells(dict[int, float]):
    """`cells[mask]` is the number of cells that those indices span. An empty axis counts as 1."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes

    def __missing__(self, mask: int) -> float:
        product = 1.0
        for index in members(mask):
            product *= self.sizes[index] or 1
        self[mask] = product = min(product, HUGE)
        return product
