"""Lowering of an expression. Each term is computed in the shallowest loop that binds it."""

from collections.abc import Mapping, Sequence

import numpy as np

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import TIMES, Apply, Binary, Const, Convert, Expr, Type, converted
from optimizer._logical.listing import number_in
from optimizer._logical.operators import CAST, MULTIPLY
from optimizer._plan.expression import Term, cost_of, depths_of


class Terms:
    def __init__(self, frame: Frame, terms: Sequence[Term]) -> None:
        self._frame = frame
        self._terms = terms
        self.bound_at = [max((loop for loop in f.loops if loop != frame.lane), default=-1) for f in frame.spec.factors]
        self.depths = depths_of(terms, self.bound_at)
        self.values: dict[int, Expr] = {}

    def operations(self, loops: int) -> list[int]:
        """The operators applied in one iteration of each loop."""
        spec = self._frame.spec
        widths = depths_of(self._terms, [spec.lanes if self._frame.lane in f.loops else 1 for f in spec.factors])
        counts = [0] * (loops + 1)  # the last slot takes depth -1, which runs only once
        for term, depth, width in zip(self._terms, self.depths, widths, strict=True):
            counts[depth] += max(width, 1) * (cost_of(term) > 0)
        return counts[:loops]

    def cost_at(self, depth: int) -> float:
        return sum([cost_of(term) for term, at in zip(self._terms, self.depths, strict=True) if at == depth])

    def bind(self, depth: int) -> None:
        for number in range(len(self._terms)):
            if self.depths[number] == depth:
                self._bind(number, {})

    def of(self, given: Mapping[int, Expr]) -> Expr:
        """The whole expression, where the loops stand. Some inputs are `given`, and not read."""
        for number in range(len(self._terms)):
            self._bind(number, given)
        return self.values[len(self._terms) - 1]

    def _bind(self, number: int, given: Mapping[int, Expr]) -> None:
        frame, term = self._frame, self._terms[number]
        args = tuple([self.values[arg] for arg in term.args])
        value: Expr
        if term.input is None and not args:
            value = Const(number_in(term.value or "", np.dtype(term.dtype)).item(), Type(term.dtype))
        elif term.op == MULTIPLY.name and number == len(self._terms) - 1 and term.dtype != "bool":
            value = Binary(TIMES, *args)
        elif term.input is None:
            value = converted(args[0], term.dtype) if term.op == CAST.name else Apply(term.op, args, term.dtype)
        elif term.op == "stores":
            found = None if term.input in given else frame.found[frame.spec.factors[term.input].leader]
            value = Const(True, Type("bool")) if found is None else Convert(found, "bool")
        else:
            value = converted(given[term.input], term.dtype) if term.input in given else frame.read(term.input)
        self.values[number] = value if isinstance(value, Const) else frame.code.let(f"e{number}", value)
