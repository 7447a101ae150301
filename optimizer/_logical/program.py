"""A program as it was written, whether as subscripts, as text or with lazy arrays, apart from its operands' values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from optimizer._logical import nodes
from optimizer._logical.conditions import all_distinct
from optimizer._logical.listing import Listing, flatten, name_of
from optimizer._logical.nodes import Use
from optimizer._logical.operators import OPERATORS
from optimizer._logical.query import Query
from optimizer._logical.semirings import Semiring


@dataclass(frozen=True, slots=True)
class Signature:
    """All that a program's DAG depends on of one operand."""

    shape: tuple[int, ...]
    dtype: str
    sparse: bool


@dataclass(frozen=True, slots=True)
class Program:
    """The fields are part of the stored JSON format."""

    listing: Listing
    operands: tuple[str, ...]
    signatures: tuple[Signature, ...]
    results: tuple[str, ...]
    sparse_results: tuple[bool, ...]  # unless the option `output` says otherwise
    several: bool = False  # the results come as a tuple
    semiring: str = "plus_times"
    dtype: str | None = None  # if the user fixed it; otherwise it follows the operands
    # What it was made from, and is made from again for operands of other types. Lazy arrays leave neither.
    text: str | None = None
    query: Query | None = None
    labels: tuple[tuple[str, ...], ...] = field(default=(), compare=False)  # of each record's indices
    origin: Query | None = None  # in place of `query` if that has distinct indices, since it then needs rewrites

    @property
    def has_conditions(self) -> bool:
        return self.query is None and any([OPERATORS[record.op].condition for record in self.listing.records])

    def result_types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        return self.listing.result_types()

    def keeps_zeros(self) -> list[bool]:
        """Whether each result has every entry of a pattern, as a gradient and a function of one have."""
        keeps: list[bool] = []
        for record in self.listing.records:
            inherits = record.form == "map" and any([keeps[arg] for arg, _ in record.args])
            keeps.append(record.kind == "sparse" and (inherits or record.op in ("grad", "pattern")))
        return [keeps[number] for number, _ in self.listing.outputs]

    def returns_sparse(self, output: str) -> list[bool]:
        if output == "auto":
            return list(self.sparse_results)
        return [output == "sparse" and bool(axes) for _, axes in self.listing.outputs]


def inputs_for(signatures: Sequence[Signature]) -> list[Use]:
    return [nodes.leaf(n, s.shape, np.dtype(s.dtype), s.sparse).whole for n, s in enumerate(signatures)]


def is_sparse_result(output: Use) -> bool:
    return output.node.kind == "sparse" and (len(output.node.held) >= 2 or output.node.op.name == "grad")


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple([f"{prefix}{number}" for number in range(count)])


def of_query(
    query: Query, signatures: Sequence[Signature], dtype: np.dtype, semiring: Semiring, fixed: bool = False
) -> Program:
    """An einsum, as the program of one statement. `fixed` says that the user chose the dtype."""
    factors = [use.renamed(axes) for use, axes in zip(inputs_for(signatures), query.inputs, strict=True)]
    node = nodes.contracted(factors, query.output, dtype, semiring).node
    order = dict.fromkeys([*query.output, *range(len(query.sizes))])
    if query.distinct:
        node = all_distinct(Use(node, query.output), factors, query.distinct, semiring).node
    labels = tuple([query.labels[index] for index in order])
    return Program(
        listing := flatten([node.whole]),
        numbered("x", len(signatures)),
        tuple(signatures),
        ("out",),
        (node.kind != "dense",),
        semiring=semiring.name,
        dtype=name_of(dtype) if fixed else None,
        query=None if query.distinct else query,
        labels=(*[()] * (len(listing.records) - 1), labels),
        origin=query if query.distinct else None,
    )
