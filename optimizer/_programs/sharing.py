"""Computing once what several contractions have in common. For the MTTKRPs of all modes this finds a dimension tree."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from optimizer._programs.costs import Costs
from optimizer._programs.interning import Interner
from optimizer._programs.nodes import Node, Use, contracted, in_order

_MOST_FACTORS = 7
_BUDGET = 1000  # in `Costs.effort`
_LEAST_GAIN = 0.1  # of the time of the contractions that change


def shared(outputs: Sequence[Use], interner: Interner, costs: Costs) -> list[Use]:
    """Greedily: the part whose sharing saves most is split off, until none saves anything."""
    limit = costs.effort + _BUDGET
    while True:
        nodes = dict.fromkeys(in_order(outputs))
        contractions = [node for node in nodes if node.op == "contract" and node.name == "plus_times"]
        users: dict[Node, dict[Node, Use]] = defaultdict(dict)
        for node in contractions if len(contractions) > 1 else ():
            for part, rest in _splits(node, interner):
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
        outputs = interner.substituted(outputs, best)


def _splits(node: Node, interner: Interner) -> Iterator[tuple[Node, Use]]:
    """Each group of factors that can sum an index on its own, and the contraction that is then left."""
    count = len(node.args)
    for size in range(2, count if count <= _MOST_FACTORS else 0):
        for chosen in itertools.combinations(range(count), size):
            inside = [node.args[position] for position in chosen]
            outside = [arg for position, arg in enumerate(node.args) if position not in chosen]
            needed = {*range(node.ndim), *(index for arg in outside for index in arg.axes)}
            indices = dict.fromkeys(index for arg in inside for index in arg.axes)
            if all(set(arg.axes) - needed for arg in inside):
                part = interner.add(contracted(inside, tuple(x for x in indices if x in needed), node.dtype))
                rest = contracted([part, *outside], node.whole.axes, node.dtype, kind=node.kind)
                # The part may store zeros for missing entries, which must not meet an inf.
                rest.node.guarded = node.dtype.kind in "fc"
                yield part.node, rest
