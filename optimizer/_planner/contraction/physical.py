"""Loops, conversions and formats for a whole order: a dynamic program over the layouts of its intermediates."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from optimizer._planner.contraction.choices import Chooser
from optimizer._planner.contraction.problem import Choice, Node, Problem, lowest_leaf
from optimizer._planner.contraction.width import too_many_loops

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
    if width == 1:
        return _follow(chooser, steps, bound)
    problem = chooser.problem

    def outlook(partial: Partial) -> float:
        """The cost so far, and at best that of reading the intermediates once."""
        if len(partial.nodes) == 1 and len(partial.choices) == len(steps):
            return partial.seconds
        unread = [node for node in partial.nodes if node.summary is None]
        reading = sum([_reading_seconds(problem, node) for node in unread])
        return partial.seconds + reading - sum({node.signature: node.saving for node in unread}.values())

    partials = [Partial(0.0, problem.leaves)]
    for leaves in steps:
        grown: dict[tuple[Node, ...], Partial] = {}
        for partial in partials:
            for choice in _choices(chooser, tuple([node for node in partial.nodes if node.leaves & leaves])):
                longer = partial.after(choice)
                problem.work += 1
                if longer.seconds <= min(bound, grown.get(longer.nodes, longer).seconds):
                    grown[longer.nodes] = longer
        if not grown:
            return []
        ranked = sorted([(outlook(p), n, p) for n, p in enumerate(grown.values())])[:width]
        partials = [partial for score, _, partial in ranked if score <= _HOPELESS * abs(ranked[0][0])]
    return partials


def _follow(chooser: Chooser, steps: Sequence[int], bound: float) -> list[Partial]:
    """With one partial plan there is nothing to copy or rank, so the time is linear in the number of steps."""
    problem, seconds = chooser.problem, 0.0
    live = {node.leaves: node for node in problem.leaves}  # by their lowest operand
    chosen: list[Choice] = []
    done: set[Hashable] = set()
    for number, leaves in enumerate(steps, 1):
        group = []
        while leaves:
            group.append(live.pop(leaves & -leaves))
            leaves ^= group[-1].leaves
        options: list[tuple[float, int, float, Choice]] = []
        for choice in _choices(chooser, tuple(group)):
            problem.work += 1
            result = choice.result
            is_new = result.signature is None or result.signature not in done
            own = choice.seconds - choice.spared * (result.signature is not None) if is_new else 0.0
            later = _reading_seconds(problem, result) - result.saving * is_new if number < len(steps) else 0.0
            options += [(own + later, len(options), own, choice)] * (seconds + own <= bound)
        if not options:
            return []
        _, _, own, choice = min(options)
        seconds += own
        chosen.append(choice)
        done.add(choice.result.signature)
        live[lowest_leaf(choice.result)] = choice.result
    return [Partial(seconds, tuple(live.values()), tuple(chosen))]


def _choices(chooser: Chooser, group: tuple[Node, ...]) -> list[Choice]:
    if not (choices := chooser.choices(group)):
        raise too_many_loops()
    return choices


def _reading_seconds(problem: Problem, node: Node) -> float:
    """At best. One that has a saving is never stored."""
    return 0.0 if node.saving else node.stored * (problem.constants.emit if node.depth else problem.constants.value)
