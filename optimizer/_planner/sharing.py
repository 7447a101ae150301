"""Computing once what several steps have in common. For the MTTKRPs of all modes this finds a dimension tree."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Use,
    contracted,
    factors_of,
    in_order,
    over_stored,
    semiring_of,
    with_args,
)
from optimizer._logical.operators import ADD
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.costs import Costs

_MOST_FACTORS = 7
_BUDGET = 1000  # in `Costs.effort`
_LEAST_GAIN = 0.1  # of the time of the einsums that change
# A map is considered for sharing if evaluating it takes so many additions in all.
_WORTH_SHARING = 1e6


def with_shared_parts(outputs: Sequence[Use], costs: Costs) -> list[Use]:
    """Greedily: the part of several einsums whose sharing saves most is split off, until none saves anything."""
    limit = costs.effort + _BUDGET
    while True:
        nodes = dict.fromkeys(costs.formed(outputs))
        einsums = [node for node in nodes if isinstance(node, Aggregate) and semiring_of(node) is PLUS_TIMES]
        users: dict[Node, dict[Node, Use]] = defaultdict(dict)
        for node in einsums if len(einsums) > 1 else ():
            for part, rest in _splits(node, costs):
                users[part].setdefault(node, rest)
        best_gain, best = 0.0, None
        for part, rests in users.items():
            if len(rests) + (part in nodes) > 1 and costs.effort < limit:
                before = sum(costs.of(node).seconds for node in rests)
                gain = before * (1 - _LEAST_GAIN) - (0 if part in nodes else costs.of(part).seconds)
                if (
                    gain > best_gain
                    and (gain := gain - sum(costs.of(r.node).seconds for r in rests.values())) > best_gain
                ):
                    best_gain, best = gain, rests
        if best is None:
            return list(outputs)
        outputs = costs.interner.substituted(outputs, best)


def _splits(node: Node, costs: Costs) -> Iterator[tuple[Node, Use]]:
    """Each group of factors that can sum an index on its own, and the einsum that is then left."""
    factors = factors_of(node)
    for size in range(2, len(factors) if len(factors) <= _MOST_FACTORS else 0):
        for chosen in itertools.combinations(range(len(factors)), size):
            inside = [factors[position] for position in chosen]
            outside = [arg for position, arg in enumerate(factors) if position not in chosen]
            needed = {*range(node.ndim), *(index for arg in outside for index in arg.axes)}
            indices = dict.fromkeys(index for arg in inside for index in arg.axes)
            if all(set(arg.axes) - needed for arg in inside):
                part = costs.interner.add(contracted(inside, tuple(x for x in indices if x in needed), node.dtype))
                rest = contracted([part, *outside], node.whole.axes, node.dtype, sparse=node.kind != "dense")
                # The part may store zeros for missing entries, which must not meet an inf.
                if node.dtype.kind in "fc" and costs.request.rounding == "checked":
                    rest.node.written = node.written or node.whole
                yield part.node, rest


def with_shared_maps(outputs: Sequence[Use], costs: Costs) -> list[Use]:
    """A dear map that several nests would evaluate becomes a tensor, if that is cheaper."""
    tried: set[Node] = set()
    while True:
        uses: Counter[Node] = Counter()
        for node in costs.formed(outputs):
            fragment = costs.of(node)
            uses.update(in_order([node.whole], fragment.leaves, lambda x: x.args) if fragment.expression else ())
        shared = [
            x for x, count in uses.items() if count > 1 and isinstance(x, Map) and x.kind != "filled" and x not in tried
        ]
        # A function under a sparse factor is worth sharing only together with that.
        weights = {x: costs.weight(x) if x.kind == "sparse" else x.op.cost for x in shared}
        dear = [x for x in shared if weights[x] > 1 and costs.entries(x) * weights[x] > _WORTH_SHARING]
        if not dear or len(tried) > _MOST_FACTORS:
            return list(outputs)
        tried.add(node := dear[-1])
        # An aggregate over no index is a tensor of its own. It reads a copy, since the map itself is being replaced.
        formed = over_stored(
            ADD, with_args(replace(node, written=None), node.args), node.whole.axes, node.dtype, node.kind
        )
        formed.node.written = node.written
        outputs = min(outputs, costs.interner.substituted(outputs, {node: formed}), key=costs.seconds)
