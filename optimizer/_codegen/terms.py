"""Lowering of an expression. Each term is computed in the shallowest loop that binds it."""

from collections.abc import Sequence

import numpy as np

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import Apply, Const, Convert, Expr, Type, converted
from optimizer._codegen.spec import ROW
from optimizer._logical.listing import number_in
from optimizer._logical.operators import CAST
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

    def bind(self, depth: int) -> None:
        for number in range(len(self._terms)):
            if self.depths[number] == depth:
                self._bind(number, None)

    def of_entry(self, entry: Expr) -> Expr:
        """The whole expression, of one entry of a row."""
        for number in range(len(self._terms)):
            self._bind(number, entry)
        return self.values[len(self._terms) - 1]

    def _bind(self, number: int, entry: Expr | None) -> None:
        frame, term = self._frame, self._terms[number]
        args = tuple([self.values[arg] for arg in term.args])
        if term.input is None and not args:
            value: Expr = Const(number_in(term.value or "", np.dtype(term.dtype)).item(), Type(term.dtype))
        elif term.input is None:
            value = converted(args[0], term.dtype) if term.op == CAST.name else Apply(term.op, args, term.dtype)
        elif term.op == "stores":
            found = None if term.input == ROW else frame.found[frame.spec.factors[term.input].leader]
            value = Const(True, Type("bool")) if found is None else Convert(found, "bool")
        else:
            value = converted(entry, term.dtype) if term.input == ROW and entry else frame.read(term.input)
        self.values[number] = value if isinstance(value, Const) else frame.code.let(f"e{number}", value)
