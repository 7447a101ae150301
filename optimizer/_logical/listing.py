"""A DAG as a flat list of records, which is how programs are compared, cached and stored."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Derivative,
    How,
    Input,
    Kind,
    Map,
    Node,
    Transform,
    Use,
    has_plain_zeros,
    in_order,
)
from optimizer._logical.operators import OPERATORS

Form = Literal["input", "map", "aggregate", "aggregate of entries", "transform", "derivative"]
_CLASSES: dict[str, type[Node]] = {"input": Input, "map": Map, "transform": Transform, "derivative": Derivative}


class Reference(NamedTuple):
    record: int
    axes: tuple[int, ...]


class Record(NamedTuple):
    """The fields are a `Node`'s, and are part of the stored JSON format."""

    form: Form
    op: str
    args: tuple[Reference, ...]
    sizes: tuple[int, ...]
    ndim: int
    dtype: str
    kind: Kind
    operand: int | None = None
    value: str | None = None  # of a constant, or of unstored cells that hold -0 or a semiring's infinite zero
    how: How | None = None


class Listing(NamedTuple):
    records: tuple[Record, ...]
    outputs: tuple[Reference, ...]

    def result_types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """Each output's shape and dtype."""
        found = [(self.records[number], axes) for number, axes in self.outputs]
        return [(tuple([r.sizes[axes.index(n)] for n in range(r.ndim)]), np.dtype(r.dtype)) for r, axes in found]


@cache
def name_of(dtype: np.dtype) -> str:
    return dtype.name


def flatten(outputs: Sequence[Use], operand_of: Callable[[Input], int | None] = lambda leaf: leaf.source) -> Listing:
    """`operand_of` numbers the inputs. A constant that it gives a number becomes an operand too."""
    numbers: dict[Node, int] = {}
    records: list[Record] = []
    for node in in_order(outputs):
        form: Form = "map"
        how = None
        operand, known = None, node.kind == "filled" and node.fill is not None and np.isinf(node.fill)
        known = known or (node.kind == "sparse" and node.dtype.kind in "fc" and not has_plain_zeros(node))
        if isinstance(node, Input):
            form, operand = "input", operand_of(node)
            known = operand is None
        elif isinstance(node, Aggregate):
            form = "aggregate of entries" if node.stored_only else "aggregate"
        elif isinstance(node, Transform):
            form, how = "transform", node.how
        elif isinstance(node, Derivative):
            form = "derivative"
        args = tuple([Reference(numbers[arg], axes) for arg, axes in node.args])
        value = str(node.fill) if known else None
        numbers[node] = len(records)
        records.append(
            Record(form, node.op.name, args, node.sizes, node.ndim, name_of(node.dtype), node.kind, operand, value, how)
        )
    return Listing(tuple(records), tuple([Reference(numbers[node], axes) for node, axes in outputs]))


def outputs_of(listing: Listing, labels: Sequence[tuple[str, ...]] = ()) -> list[Use]:
    """New nodes for the records. `labels`, if given, has those of each."""
    made: list[Node] = []
    for number, record in enumerate(listing.records):
        args = tuple([Use(made[arg], axes) for arg, axes in record.args])
        node: Node = _CLASSES.get(record.form, Aggregate)(
            OPERATORS[record.op], args, record.sizes, record.ndim, np.dtype(record.dtype), record.kind
        )
        node.fill, node.labels = _fill_in(record), labels[number] if labels else ()
        if isinstance(node, Input):
            node.source = record.operand
        elif isinstance(node, Aggregate):
            node.stored_only = record.form == "aggregate of entries"
        elif isinstance(node, Transform) and record.how:
            node.how, args = record.how, ()
        elif isinstance(node, Derivative) or node.op.condition:
            args = ()
        if node.kind != "dense":
            held = [axes[axis] for arg, axes in args for axis in arg.held] if args else range(node.ndim)
            node.held = frozenset([index for index in held if index < node.ndim])
        made.append(node)
    return [Use(made[number], axes) for number, axes in listing.outputs]


def number_in(text: str, dtype: np.dtype) -> Any:
    """Reads what `str` makes of a NumPy scalar."""
    return dtype.type(text == "True" if dtype.kind == "b" else text)


def _fill_in(record: Record) -> Any:
    dtype = np.dtype(record.dtype)
    if record.value is None:
        return dtype.type(0) if record.kind == "sparse" else None
    return number_in(record.value, dtype)
