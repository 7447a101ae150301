"""An einsum as a hypergraph: indices are the vertices and operands are the edges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from optimizer._errors import ShapeError
from optimizer._frontend.subscripts import Subscripts, expand, spell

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

    def shape(self, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.sizes[index] for index in indices])

    def spell(self, indices: Iterable[int]) -> str:
        return spell([self.labels[index] for index in indices])

    def __str__(self) -> str:
        return ",".join(map(self.spell, self.inputs)) + "->" + self.spell(self.output)


def build_query(subscripts: Subscripts, shapes: Sequence[tuple[int, ...]]) -> Query:
    terms, output = expand(subscripts, [len(shape) for shape in shapes])
    sizes: dict[str, tuple[int, int]] = {}
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        own: dict[str, int] = {}
        for label, size in zip(term, shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ShapeError(
                    f"operand {number} repeats index {label!r} on axes of sizes {own[label]} and {size}; "
                    "a diagonal needs them equal"
                )
            known, source = sizes.setdefault(label, (size, number))
            if known == 1:
                sizes[label] = size, number
            elif size not in (1, known):
                name = f"axis -{label[1:]} of '...'" if label[0] == "." else f"index {label!r}"
                raise ShapeError(
                    f"{name} has size {known} in operand {source} but {size} in operand {number}; "
                    "the sizes must be equal, or one of them 1"
                )

    # A broadcast axis becomes an index of its own, of size 1, which is summed like any other.
    numbers: dict[tuple[str, int], int] = {}
    inputs = tuple(
        tuple(numbers.setdefault(axis, len(numbers)) for axis in zip(term, shape, strict=True))
        for term, shape in zip(terms, shapes, strict=True)
    )
    return Query(
        inputs,
        tuple(numbers[label, sizes[label][0]] for label in output),
        tuple(size for _, size in numbers),
        tuple(label if size == sizes[label][0] else label + "'" for label, size in numbers),
    )


def mask_of(indices: Iterable[int]) -> int:
    """Sets of indices are bit masks."""
    mask = 0
    for index in indices:
        mask |= 1 << index
    return mask


def members(mask: int) -> list[int]:
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return found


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
