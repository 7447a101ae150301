"""The invariants of a listing that has been read from a file. One that passes can be planned."""

from collections.abc import Sequence

import numpy as np

from optimizer._errors import PlanError
from optimizer._logical.gradients.derivatives import is_derivative
from optimizer._logical.listing import Listing, Record, number_in, outputs_of
from optimizer._logical.nodes import (
    MOST_AXES,
    Aggregate,
    Derivative,
    Input,
    Node,
    Transform,
    absorbing,
    in_order,
    semiring_of,
)
from optimizer._logical.operators import DERIVATIVES, OPERATORS, UFUNCS, loop_dtypes, semiring_with
from optimizer._logical.program import Program, Signature
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS, numeric_dtype
from optimizer._logical.transforms import gives_sparse, is_well_formed, order_of


def require(holds: bool, reason: str) -> None:
    if not holds:
        raise PlanError(f"the plan is invalid: {reason}")


def check_type(dtype: str, sizes: Sequence[int] = ()) -> None:
    require(numeric_dtype(dtype, "a type in it").name == dtype, f"{dtype!r} is not NumPy's own name for the type")
    require(all(0 <= size < 2**63 for size in sizes), "a size is negative, or not below 2**63")


def check_number(text: str | None, dtype: str, where: str) -> None:
    try:
        with np.errstate(over="raise"):
            number_in(text or "", np.dtype(dtype))
    except (ValueError, TypeError, ArithmeticError):
        require(False, f"{where} has the value {text!r}, which is no {dtype}")


def check_query(query: Query) -> None:
    used = list(dict.fromkeys(index for axes in query.inputs for index in axes))
    require(
        used == list(range(len(query.sizes))) and len(query.labels) == len(used) and bool(query.inputs),
        "its indices must be numbered in order of first appearance, each with a size and a label",
    )
    require(all(0 <= size < 2**63 for size in query.sizes), "a size is negative, or not below 2**63")
    require(
        all(len(axes) <= MOST_AXES for axes in (*query.inputs, query.output)), f"a tensor has over {MOST_AXES} axes"
    )
    distinct = len(set(query.output)) == len(query.output)
    require(set(query.distinct) <= set(used), "its distinct indices must be the operands'")
    require(distinct and set(query.output) <= set(used), "its output must name distinct indices of the operands")


def check_program(program: Program) -> None:
    require(program.semiring in SEMIRINGS, f"the semiring {program.semiring!r} is unknown")
    if program.origin is not None:
        check_query(program.origin)
        shapes = list(map(program.origin.shape, program.origin.inputs))
        require(shapes == [signature.shape for signature in program.signatures], "its query does not fit its operands")
    require(len(program.operands) == len(program.signatures), "it needs one name for each operand")
    for signature in program.signatures:
        check_type(signature.dtype, signature.shape)
    if program.dtype is not None:
        check_type(program.dtype)
    count = len(program.results)
    require(count == len(program.sparse_results) and (program.several or count == 1), "its results do not add up")
    require(len(program.listing.outputs) == count, "it needs one output for each result")
    check_listing(program.listing, program.signatures)
    sizes = [len(record.sizes) for record in program.listing.records]
    fits = len(program.labels) == len(sizes) and all(
        len(x) in (0, n) for x, n in zip(program.labels, sizes, strict=True)
    )
    require(fits or not program.labels, "its labels do not fit its records")


def check_listing(listing: Listing, signatures: Sequence[Signature]) -> None:
    records = listing.records
    for number, record in enumerate(records):
        _check_record(record, records[:number], f"record {number}")
    for number, axes in listing.outputs:
        fits = 0 <= number < len(records) and sorted(axes) == list(range(records[number].ndim))
        require(fits, "an output must name a record, and each of its axes once")
    for node in in_order(outputs_of(listing)):
        require(_fits(node, signatures), f"a record of {node.op.name} is not well formed")


def _check_record(record: Record, earlier: Sequence[Record], where: str) -> None:
    check_type(record.dtype, record.sizes)
    require(record.op in OPERATORS, f"{where} has the unknown operator {record.op!r}")
    require(0 <= record.ndim <= len(record.sizes), f"{where} has a bad number of axes")
    require(record.ndim > 0 or record.kind == "dense", f"{where}: a scalar cannot be sparse")
    for number, axes in record.args:
        require(0 <= number < len(earlier), f"{where} reads record {number}, which is not available")
        require(all(0 <= index < len(record.sizes) for index in axes), f"{where} has an index without a size")
        shape = earlier[number].sizes[: earlier[number].ndim]
        require(tuple(record.sizes[index] for index in axes) == shape, f"{where} does not fit record {number}'s shape")
    if record.value is not None:
        check_number(record.value, record.dtype, where)


def _fits(node: Node, signatures: Sequence[Signature]) -> bool:
    every = list(range(len(node.sizes)))
    if isinstance(node, Aggregate):
        if not node.op.aggregate or len(node.args) != 1 or sorted(node.args[0].axes) != every or node.ndim > MOST_AXES:
            return False
        semiring = semiring_of(node)
        if semiring and semiring.zero:
            return node.dtype.kind == "f" and (node.kind == "dense" or node.fill == semiring.zero)
        if node.op.function is np.logaddexp and (node.dtype.kind != "f" or node.args[0].node.kind != "dense"):
            return False
        return bool(semiring) or node.kind == "dense" or node.args[0].node.kind != "dense"
    if isinstance(node, Derivative):
        return is_derivative(node)
    if isinstance(node, Transform):
        output, sparse = node.whole.axes, [arg.node.kind == "sparse" for arg in node.args]
        orders = [order_of(arg.axes, output, node.how.at) for arg in node.args]
        fits = all(
            arg.node.kind != "filled" and len(arg.axes) == len(own) for arg, own in zip(node.args, orders, strict=True)
        )
        if not (fits and node.op.name == "transform" and is_well_formed(node.how, orders, sparse, output, node.sizes)):
            return False
        return node.kind == ("sparse" if gives_sparse(node.how, node.ndim, sparse) else "dense")
    if node.ndim != len(every) or node.op.name in ("transform", *DERIVATIVES):
        return False
    if isinstance(node, Input):
        if node.source is None:
            return not node.args and not every and node.fill is not None
        signature = Signature(node.sizes, node.dtype.name, node.kind == "sparse")
        listed = node.source in range(len(signatures)) and signatures[node.source] == signature
        return listed and not node.args and node.kind != "filled" and not node.fill
    if node.op.condition:
        compared = [(arg.node.kind, arg.node.dtype.name, len(arg.axes)) for arg in node.args]
        return compared == [("dense", "int64", 1)] * 2 and (node.kind, node.dtype.name) == ("sparse", "bool")
    kinds = [arg.node.kind for arg in node.args if arg.axes]
    if node.kind != "dense" and not absorbing(node.op, node.args) and (not kinds or "dense" in kinds):
        return False
    if semiring := semiring_with(node.op):
        spans = {index for arg in node.args for index in arg.axes} == set(every)
        return bool(node.args) and spans and (not semiring.zero or node.dtype.kind == "f")
    if len(node.args) != node.op.arity:
        return False
    return (node.op.plain or node.op.name) not in UFUNCS or loop_dtypes(node.op, [arg.node.dtype for arg in node.args])[
        -1
    ] == node.dtype
