"""Which of the values that have several readers are kept, and which may be computed anew by each reader."""

from collections import Counter
from collections.abc import Callable, Sequence

from optimizer._logical.nodes import Aggregate, Input, Node, Use, in_order
from optimizer._logical.query import cells
from optimizer._planner.costs import Costs

# A dense tensor is an expansion if it has this many times the values of any that it is made of, as `U @ V.T` has.
# A layer of a network seldom widens that much, and a product of two factors widens by hundreds.
_EXPANSION = 8
# Past so many values with several readers, as in a graphical model, another search has to be worth the millisecond
# that it was timed to take for each.
_FEW_REUSED = 64
_SEARCH_SECONDS = 1e-3


def best_of_barriers(outputs: Sequence[Use], costs: Costs, search: Callable[[set[Node]], list[Use]]) -> list[Use]:
    """`search` rewrites the outputs, and does not look inside the nodes that it is given."""
    reused = reused_in(outputs)
    large = reused & _expansions(outputs, costs) if len(reused) < _FEW_REUSED else set()
    best = search(reused - large)
    if large and costs.seconds([node.whole for node in large if isinstance(node, Aggregate)]) < costs.seconds(best):
        best = min(best, search(reused), key=costs.seconds)
    if reused - large and (len(reused) < _FEW_REUSED or costs.seconds(best) > _SEARCH_SECONDS * len(reused)):
        # Reading a value twice is no reason to form it, if each reader does better without.
        best = min(best, search(set()), key=costs.seconds)
    return best


def reused_in(outputs: Sequence[Use]) -> set[Node]:
    return {node for node, readers in readers_of(outputs).items() if readers > 1 and node.args}


def readers_of(outputs: Sequence[Use]) -> Counter[Node]:
    readers = Counter(output.node for output in outputs)
    for node in in_order(outputs):
        readers.update({arg.node for arg in node.args})
    return readers


def _expansions(outputs: Sequence[Use], costs: Costs) -> set[Node]:
    """A reader most likely needs only some cells of one, or can use its parts instead."""
    found: set[Node] = set()
    sizes: dict[Node, float] = {}  # of a node, or of what it is made of if it is an expansion or is sparse
    for node in in_order(outputs):
        under = max([sizes[arg.node] for arg in node.args], default=0)
        if isinstance(node, Input):
            sizes[node] = costs.summary(node).stored if node.ndim else 1
        elif node.kind == "dense" and cells(node.shape) <= _EXPANSION * under:
            sizes[node] = cells(node.shape)
        else:
            sizes[node] = under
            found.update([node] * (node.kind == "dense"))
    return found
