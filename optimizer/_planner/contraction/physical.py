"""Loops, conversions and formats for a whole order: a dynamic program over the layouts of its intermediates."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from optimizer._errors import PlanError
from optimizer._plan.nest import MOST_LOOPS
from optimizer._planner.contraction.choices import Chooser
from optimizer._planner.contraction.problem import Choice, Node, lowest_leaf

# A partial plan this many times dearer than the best one is dropped, however handy its layouts.
_HOPELESS = 4


class Partial(NamedTuple):
    seconds: float
    nodes: tuple[Node, ...]  # the tensors left, by their lowest operand
    choices: tuple[Choice, ...] = ()
    signatures: frozenset[Hashable] = frozenset()

    def after(self, choice: Choice) -> "Partial":
        result = choice.result
        nodes = tuple(
            sorted([*[node for node in self.nodes if not node.leaves & result.leaves], result], key=lowest_leaf)
        )
        if result.signature is None:
            return Partial(self.seconds + choice.seconds, nodes, (*self.choices, choice))
        # The executor recognises a step that repeats an earlier one, and reuses its output.
        seconds = self.seconds + (0.0 if result.signature in self.signatures else choice.seconds - choice.spared)
        return Partial(seconds, nodes, (*self.choices, choice), self.signatures | {result.signature})


def realise(chooser: Chooser, steps: Sequence[int], width: int, bound: float = math.inf) -> list[Partial]:
    """The best plans that take these steps, cheapest first. There are none if all would pass `bound`."""
    problem = chooser.problem
    constants = problem.constants

    def outlook(partial: Partial) -> float:
        """The cost so far, and at best that of reading the intermediates once."""
        if len(partial.nodes) == 1 and len(partial.choices) == len(steps):
            return partial.seconds
        unread = [node for node in partial.nodes if node.summary is None]
        reading = sum([n.stored * (constants.emit if n.depth else constants.value) for n in unread if not n.saving])
        return partial.seconds + reading - sum({n.signature: n.saving for n in unread}.values())

    partials = [Partial(0.0, problem.leaves)]
    for leaves in steps:
        grown: dict[tuple[Node, ...], Partial] = {}
        for partial in partials:
            choices = chooser.choices(tuple([node for node in partial.nodes if node.leaves & leaves]))
            if not choices:
                raise PlanError(f"the query needs a step over more than {MOST_LOOPS} indices, which is the limit")
            for choice in choices:
                longer = partial.after(choice)
                problem.work += 1
                if longer.seconds <= min(bound, grown.get(longer.nodes, longer).seconds):
                    grown[longer.nodes] = longer
        if not grown:
            return []
        ranked = sorted([(outlook(p), n, p) for n, p in enumerate(grown.values())])[:width]
        partials = [partial for score, _, partial in ranked if score <= _HOPELESS * abs(ranked[0][0])]
    return partials
