"""Which of the values that have several readers are kept, and which may be computed anew by each reader."""

from collections import Counter
from collections.abc import Sequence

from optimizer._logical.nodes import Input, Node, Use, in_order
from optimizer._logical.query import cells
from optimizer._planner.costs import Costs

# A dense tensor is an expansion if it has this many times the values of any that it is made of, as `U @ V.T` has.
_EXPANSION = 8


def readers_of(outputs: Sequence[Use]) -> Counter[Node]:
    readers = Counter(output.node for output in outputs)
    for node in in_order(outputs):
        readers.update({arg.node for arg in node.args})
    return readers


def expansions(outputs: Sequence[Use], costs: Costs) -> set[Node]:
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
