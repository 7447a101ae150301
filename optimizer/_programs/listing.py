"""A graph as a flat list of records, which is how programs are compared, cached and stored."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from optimizer._programs.nodes import Kind, Node, Op, Use, in_order


class Reference(NamedTuple):
    record: int
    axes: tuple[int, ...]


class Record(NamedTuple):
    """The fields are a `Node`'s, and are part of the stored JSON format."""

    op: Op
    name: str
    args: tuple[Reference, ...]
    sizes: tuple[int, ...]
    ndim: int
    dtype: str
    kind: Kind
    operand: int | None = None
    value: str | None = None  # of a constant, or of unstored cells that hold an infinity, which is a semiring's zero
    guarded: bool = False


class Listing(NamedTuple):
    records: tuple[Record, ...]
    outputs: tuple[Reference, ...]


@cache
def name_of(dtype: np.dtype) -> str:
    return dtype.name


def flatten(outputs: Sequence[Use], operand_of: Callable[[Node], int | None] = lambda leaf: leaf.source) -> Listing:
    """`operand_of` numbers the inputs. A constant that it gives a number becomes an input too."""
    numbers: dict[Node, int] = {}
    records: list[Record] = []
    for node in in_order(outputs):
        operand = None if node.args else operand_of(node)
        op: Op = node.op if operand is None else "input"
        known = op == "constant" or (node.kind == "filled" and node.fill is not None and np.isinf(node.fill))
        args = tuple([Reference(numbers[arg], axes) for arg, axes in node.args])
        value = str(node.fill) if known else None
        numbers[node] = len(records)
        records.append(
            Record(
                op, node.name, args, node.sizes, node.ndim, name_of(node.dtype), node.kind, operand, value, node.guarded
            )
        )
    return Listing(tuple(records), tuple([Reference(numbers[node], axes) for node, axes in outputs]))


def nodes_of(listing: Listing) -> list[Node]:
    """One new node for each record."""
    made: list[Node] = []
    for record in listing.records:
        node = Node(
            record.op,
            record.name,
            tuple(Use(made[number], axes) for number, axes in record.args),
            record.sizes,
            record.ndim,
            np.dtype(record.dtype),
            record.kind,
            fill=fill_in(record),
            source=record.operand,
            guarded=record.guarded,
        )
        made.append(node)
    return made


def outputs_of(listing: Listing, made: Sequence[Node]) -> list[Use]:
    return [Use(made[number], axes) for number, axes in listing.outputs]


def fill_in(record: Record) -> Any:
    scalar = np.dtype(record.dtype).type
    if record.value is None:
        return scalar(0) if record.kind == "sparse" else None
    return scalar(record.value == "True" if scalar is np.bool_ else record.value)
