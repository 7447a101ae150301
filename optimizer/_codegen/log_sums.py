"""Lowering of a log-sum-exp along one loop. It takes two passes, and so one exponential for each term."""

import math
from collections.abc import Callable

from optimizer._codegen.ir import Apply, Builder, Const, Expr, Type, combined, converted, type_of

# Emits the loop, and hands each term to the function.
Pass = Callable[[Callable[[Expr], None]], None]


def log_sum(code: Builder, each: Pass, terms: Type, accumulator: str) -> Expr:
    largest, total = (
        code.let("largest", Const(-math.inf, terms)),
        code.let("total", Const(0, Type(accumulator, terms.lanes))),
    )
    each(lambda term: code.set(largest, combined("maximum", largest, term)))
    shift = code.let(
        "shift", Apply("where", (Apply("isfinite", (largest,), "bool"), largest, Const(0, terms)), terms.name)
    )

    def add(term: Expr) -> None:
        weight = Apply("exp", (Apply("subtract", (term, shift), terms.name),), terms.name)
        code.set(total, combined("add", total, weight))

    each(add)
    return code.let(
        "log_sum",
        Apply("add", (Apply("log", (total,), accumulator), converted(shift, type_of(total).name)), accumulator),
    )
