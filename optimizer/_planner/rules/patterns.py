"""An einsum with conditions on its indices, and what the operands' facts say of those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optimizer._logical.conditions import compared, symbol_of
from optimizer._logical.nodes import Input, Node, Use, semiring_of
from optimizer._plan.schedule import Guard
from optimizer._planner.rewriter import Rewriter


class Pattern:
    """`factors` are all but the `conditions`. What is used of the operands' facts is noted in `guards`."""

    def __init__(self, search: Rewriter, node: Node, uses: Sequence[Use]) -> None:
        semiring = semiring_of(node)
        assert semiring is not None
        self.search, self.node, self.semiring = search, node, semiring
        self.guards: dict[Guard, None] = {}
        self.meets_zeros = False  # a condition was dropped because a dense mask is 0, which inf would spoil
        self._facts = search.costs.facts
        self.factors = [self._first_twin(search.best(use)) for use in uses if not symbol_of(use)]
        self.conditions = list(dict.fromkeys([use for use in uses if symbol_of(use)]))

    def _assume(self, kind: Any, *operands: int) -> bool:
        self.guards[Guard(kind, operands, vital=True)] = None
        return True

    def _first_twin(self, use: Use) -> Use:
        if (operand := _operand_in(use)) is None or (first := self._facts.firsts[operand]) == operand:
            return use
        self._assume("same", *[number for number, own in enumerate(self._facts.firsts) if own == first])
        return self.search.add(Use(replace(use.node, source=first), use.axes))  # type: ignore[call-arg]

    def is_binary(self, use: Use) -> bool:
        operand = _operand_in(use)
        return use.node.dtype == bool or (
            operand is not None and operand in self._facts.binary and self._assume("binary", operand)
        )

    def are_apart(self, left: int, right: int) -> bool:
        """Whether no term has these two indices equal, whatever conditions say that they differ."""
        pair = {left, right}
        if any([symbol_of(use) == "<" and set(compared(use)) == pair for use in self.conditions]):
            return True
        operands = [(operand, use) for use in self.factors if (operand := _operand_in(use)) is not None]
        for operand, use in operands:
            if set(use.axes) == pair and operand in self._facts.loopless:
                return self._assume("loopless", operand)
        masks = [(operand, use) for operand, use in operands if len(use.axes) == 1 and use.axes[0] in pair]
        for one, mask in masks:
            for other, facing in masks:
                is_dense = "dense" in (mask.node.kind, facing.node.kind)
                if (
                    mask.axes != facing.axes
                    and (one, other) in self._facts.disjoint
                    and not (is_dense and self.semiring.zero)
                ):
                    self.meets_zeros |= is_dense
                    return self._assume("disjoint", one, other)
        return False

    def merged(self, labels: Sequence[int]) -> list[Use]:
        """The factors under other labels, without the repeats of one that holds only 0 and 1."""
        factors: list[Use] = []
        for use in [factor.renamed(labels) for factor in self.factors]:
            operand, mirror = _operand_in(use), Use(use.node, use.axes[::-1])
            is_mirrored = mirror in factors and operand in self._facts.symmetric and operand is not None
            if not ((use in factors or is_mirrored) and self.is_binary(use)):
                factors.append(use)
            elif use not in factors:
                self._assume("symmetric", operand)  # type: ignore[arg-type]
        return factors


def _operand_in(use: Use) -> int | None:
    return use.node.source if isinstance(use.node, Input) else None
