"""From a program as written to the cheapest DAG found for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from optimizer._logical.listing import outputs_of
from optimizer._logical.nodes import (
    Aggregate,
    Input,
    Kind,
    Map,
    Node,
    Use,
    contracted,
    densified,
    factors_of,
    is_constant,
    mapped,
    oriented,
    semiring_of,
)
from optimizer._logical.operators import CAST
from optimizer._logical.program import Program
from optimizer._planner.barriers import best_of_barriers, readers_of, reused_in
from optimizer._planner.costs import Costs
from optimizer._planner.differentiating import forms_of
from optimizer._planner.rewriter import Rewriter
from optimizer._planner.rules import NEEDED_RULES, RULES
from optimizer._planner.sharing import with_shared_maps, with_shared_parts


def chosen_outputs(program: Program, costs: Costs) -> list[Use]:
    """Each is formed by a step, in the kind that its result is exported from."""
    outputs = outputs_of(program.listing, program.labels)
    zeros = [_zero_of(output.node) for output in outputs]
    # An einsum's own planner tries every order of it, and follows a path if one is given.
    if program.query is None:
        forms = [_rewritten(costs.interner.substituted(form, {}), costs) for form in forms_of(outputs, costs)]
        outputs = min(forms, key=costs.seconds) if len(forms) > 1 else forms[0]
    wanted = program.returns_sparse(costs.request.output)
    # A sparse result leaves out the zero of the semiring that it was written in, and not of one that a rewrite found.
    outputs = [
        mapped(CAST, [use], use.node.dtype) if sparse and _zero_of(use.node) != zero else use
        for use, sparse, zero in zip(outputs, wanted, zeros, strict=True)
    ]
    # One result has no other reader.
    readers = readers_of(outputs) if len(outputs) > 1 else Counter[Node]()
    return [_as_result(use, sparse, readers[use.node] > 1) for use, sparse in zip(outputs, wanted, strict=True)]


def _rewritten(written: Sequence[Use], costs: Costs) -> list[Use]:
    if costs.request.scheduler == "default":
        return Rewriter((), NEEDED_RULES, costs, reused_in(written)).rewritten(written)
    best = best_of_barriers(written, costs, lambda kept: Rewriter(RULES, NEEDED_RULES, costs, kept).rewritten(written))
    if costs.request.rounding != "written":
        best = with_shared_parts(best, costs)
    return with_shared_maps(best, costs)


def _zero_of(node: Node) -> float:
    semiring = semiring_of(node)
    return semiring.zero if semiring else 0


def _as_result(output: Use, sparse: bool, is_shared: bool) -> Use:
    node = output.node
    positions = tuple(range(node.ndim))
    if isinstance(node, Input):
        return (
            mapped(CAST, [output], node.dtype)
            if is_constant(node)
            else contracted([output], positions, node.dtype, sparse=sparse)
        )
    semiring = semiring_of(node) if isinstance(node, Aggregate) else None
    if node.kind == "filled" and not (semiring and semiring.zero):
        output = densified(output)
    elif is_shared:
        return output
    elif semiring and sparse != (node.kind != "dense") and not any(isinstance(f.node, Map) for f in factors_of(node)):
        kind: Kind = "dense" if not sparse else "filled" if semiring.zero else "sparse"
        output = Use(replace(node, kind=kind, fill=node.dtype.type(semiring.zero) if sparse else None), output.axes)
    return oriented(output)  # so that nothing is transposed after it
