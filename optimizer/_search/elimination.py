"""The `greedy` and `cost` schedulers, which eliminate indices as Galley does (arXiv 2408.14706).

Unlike Galley's, every move is priced with its loop order, conversions and output format already chosen.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from optimizer._errors import PlanError
from optimizer._plan.nest import MOST_LOOPS
from optimizer._query.query import members
from optimizer._search.choices import Chooser
from optimizer._search.problem import Choice, Node

Group = tuple[Node, ...]
# Fusing everything that is left is tried up to this many indices.
_MOST_FUSED = 10
# With more tensors than this, only the pairs that can reach BLAS are moves.
_MOST_FOR_ALL_PAIRS = 6


class State(NamedTuple):
    seconds: float
    nodes: Group  # in order of their lowest operand
    history: tuple[Choice, ...] = ()
    signatures: frozenset[Hashable] = frozenset()

    def after(self, choice: Choice) -> "State":
        result = choice.result
        nodes = sorted([*(n for n in self.nodes if not n.leaves & result.leaves), result], key=_lowest_leaf)
        if result.signature is None:
            return State(self.seconds + choice.seconds, tuple(nodes), (*self.history, choice))
        # The executor recognises a step that repeats an earlier one, and reuses its output.
        seconds = self.seconds + (0.0 if result.signature in self.signatures else choice.seconds)
        return State(seconds, tuple(nodes), (*self.history, choice), self.signatures | {result.signature})

    @property
    def done(self) -> bool:
        return len(self.nodes) == 1 and bool(self.history)


def _lowest_leaf(node: Node) -> int:
    return node.leaves & -node.leaves


def start(chooser: Chooser) -> State:
    return State(0.0, chooser.problem.leaves)


def greedy(chooser: Chooser) -> State:
    """Take the elimination that is cheapest to do and then to read, until one tensor is left."""
    state = start(chooser)
    while not state.done:
        groups = list(_eliminations(chooser, state.nodes)) or [_smallest(state.nodes)]
        best: tuple[float, Choice] | None = None
        for floor, group in sorted(((chooser.floor(group), group) for group in groups), key=lambda pair: pair[0]):
            if best is not None and floor >= best[0]:
                break
            for choice in chooser.choices(group):
                seconds = _with_reading(chooser, choice)
                if best is None or seconds < best[0]:
                    best = seconds, choice
        state = state.after(best[1] if best else _cheapest(chooser, _smallest(state.nodes)))
    return state


def eliminate_in_order(chooser: Chooser, indices: Iterable[int]) -> State:
    state = start(chooser)
    for index in indices:
        while any(node.mask >> index & 1 for node in state.nodes):
            group = _absorbing(state.nodes, index)
            if _indices_of(group).bit_count() > MOST_LOOPS or (len(group) > 2 and not any(n.depth for n in group)):
                group = _smallest([node for node in group if node.mask >> index & 1])
            state = state.after(_cheapest(chooser, group))
    while not state.done:
        state = state.after(_cheapest(chooser, _smallest(state.nodes)))
    return state


def follow(chooser: Chooser, groups: Sequence[Sequence[int]], width: int) -> State:
    """Take the given steps, and choose their loops and formats together, keeping `width` partial plans."""
    leaves = [node.leaves for node in chooser.problem.leaves]
    states = [start(chooser)]
    for tensors in groups:
        leaves.append(sum(leaves[tensor] for tensor in tensors))
        grown: dict[Group, State] = {}
        for state in states:
            group = tuple([node for node in state.nodes if node.leaves & leaves[-1]])
            for choice in chooser.choices(group) if width > 1 else [_cheapest(chooser, group)]:
                _keep_cheaper(grown, state.after(choice))
        if not grown:
            raise _too_many_loops()
        states = heapq.nsmallest(width, grown.values(), key=lambda state: _outlook(chooser, state))
    return states[0]


def improve(chooser: Chooser, known: list[State], budget: float) -> list[State]:
    """A dynamic program over the sets of tensors left, each with its layout. Returns whole plans, best first.

    It runs as a beam search that widens until nothing was dropped or the work counter passes `budget`.
    """
    finished = {state.history: state for state in known}
    for width in (2, 6, 24, 128, 1024):
        if _beam(chooser, finished, width, budget) or chooser.problem.work > budget:
            break
    return sorted(finished.values(), key=lambda state: state.seconds)


def _beam(chooser: Chooser, finished: dict[tuple[Choice, ...], State], width: int, budget: float) -> bool:
    problem = chooser.problem
    bound = min(state.seconds for state in finished.values())
    first = start(chooser)
    # Every move lowers the number of tensors plus the number of indices, so states are visited in that order.
    rounds: list[dict[Group, State]] = [{} for _ in range(_distance(first) + 1)]
    rounds[-1][first.nodes] = first
    exhaustive = True
    for states in reversed(rounds):
        ranked = sorted((s for s in states.values() if s.seconds < bound), key=lambda s: _outlook(chooser, s))
        exhaustive &= len(ranked) <= width
        for state in ranked[:width]:
            for group in _moves(chooser, state.nodes):
                problem.work += 1
                rest = 0.0 if len(group) == len(state.nodes) else problem.constants.step
                # A repeated step costs nothing, so the floor does not hold for it.
                may_repeat = any(len(choice.inputs) == len(group) for choice in state.history) and state.signatures
                if problem.work > budget and rest:
                    continue
                if not may_repeat and state.seconds + chooser.floor(group) + rest >= bound:
                    continue
                for choice in chooser.choices(group):
                    following = state.after(choice)
                    problem.work += 1
                    if following.done:
                        finished[following.history] = following
                        bound = min(bound, following.seconds)
                    elif following.seconds + rest < bound:
                        _keep_cheaper(rounds[_distance(following)], following)
            if problem.work > 1.25 * budget:
                return False
    return exhaustive


def _moves(chooser: Chooser, nodes: Group) -> Iterable[Group]:
    groups = dict.fromkeys([nodes] if _indices_of(nodes).bit_count() <= _MOST_FUSED else [])
    groups.update(dict.fromkeys(_eliminations(chooser, nodes)))
    if len(nodes) <= 2 * _MOST_FOR_ALL_PAIRS:
        for index in members(_indices_of(nodes) & ~chooser.problem.output_mask):
            groups[tuple([node for node in nodes if node.mask >> index & 1])] = None
    for a, b in itertools.combinations(nodes, 2):
        if (a.mask & b.mask and (len(nodes) <= _MOST_FOR_ALL_PAIRS or not a.depth + b.depth)) or len(nodes) <= 3:
            groups[a, b] = None
    return groups or [_smallest(nodes)]


def _eliminations(chooser: Chooser, nodes: Group) -> Iterator[Group]:
    seen = set()
    for index in members(_indices_of(nodes) & ~chooser.problem.output_mask):
        group = _absorbing(nodes, index)
        if group not in seen:
            seen.add(group)
            yield group
            if len(group) > 2 and not any(node.depth for node in group):
                yield from (pair for pair in itertools.combinations(group[:8], 2) if pair[0].mask & pair[1].mask)


def _absorbing(nodes: Group, index: int) -> Group:
    """The tensors that hold the index, and every other whose indices fit inside theirs."""
    spanned = 0
    for node in nodes:
        if node.mask >> index & 1:
            spanned |= node.mask
    return tuple([node for node in nodes if not node.mask & ~spanned])


def _smallest(nodes: Sequence[Node]) -> Group:
    """The smallest tensor, with the one that adds the fewest indices to it."""
    first = min(nodes, key=lambda node: node.stored)
    others = [node for node in nodes if node is not first]
    partners = heapq.nsmallest(1, others, key=lambda node: ((node.mask & ~first.mask).bit_count(), node.stored))
    return tuple(sorted([first, *partners], key=_lowest_leaf))


def _cheapest(chooser: Chooser, group: Group) -> Choice:
    choices = chooser.choices(group)
    if not choices:
        raise _too_many_loops()
    return min(choices, key=lambda choice: _with_reading(chooser, choice))


def _too_many_loops() -> PlanError:
    return PlanError(f"the query needs a step over more than {MOST_LOOPS} indices, which is the limit")


def _with_reading(chooser: Chooser, choice: Choice) -> float:
    result = choice.result
    return choice.seconds + (0.0 if result.leaves == chooser.problem.all_leaves else _reading(chooser, result))


def _outlook(chooser: Chooser, state: State) -> float:
    """The cost so far, and of one pass over each tensor left: enough to rank states, but not a bound."""
    if state.done:
        return state.seconds
    return state.seconds + sum([_reading(chooser, node) for node in state.nodes])


def _reading(chooser: Chooser, node: Node) -> float:
    constants = chooser.problem.constants
    return node.stored * (constants.emit if node.depth or node.leaves.bit_count() > 1 else constants.lane)


def _keep_cheaper(states: dict[Group, State], state: State) -> None:
    rival = states.get(state.nodes)
    if rival is None or state.seconds < rival.seconds:
        states[state.nodes] = state


def _distance(state: State) -> int:
    return len(state.nodes) + _indices_of(state.nodes).bit_count()


def _indices_of(nodes: Sequence[Node]) -> int:
    mask = 0
    for node in nodes:
        mask |= node.mask
    return mask
