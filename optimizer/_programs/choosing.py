"""From a program as written to the cheapest graph found for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from optimizer._programs.costs import Costs
from optimizer._programs.interning import Interner
from optimizer._programs.listing import Listing, nodes_of, outputs_of
from optimizer._programs.nodes import Node, Use, in_order
from optimizer._programs.rewriting import Rewriter
from optimizer._programs.rules import DEFAULT_SCHEDULER_RULES, RULES
from optimizer._programs.sharing import shared


def choose(listing: Listing, costs: Costs, careful: bool = False) -> list[Use]:
    """A `careful` graph has no rewrite that holds only for finite values."""
    interner = Interner()
    written = interner.substituted(outputs_of(listing, nodes_of(listing)), {})
    reused = {node for node, readers in _readers(written).items() if readers > 1 and node.args}
    by_cost = costs.options.scheduler != "default"
    best = Rewriter(RULES if by_cost else DEFAULT_SCHEDULER_RULES, interner, costs, reused, careful).rewritten(written)
    if by_cost:
        if reused:
            # Reading a value twice is no reason to form it, if each reader does better without.
            opened = Rewriter(RULES, interner, costs, (), careful).rewritten(written)
            best = min(best, opened, key=costs.seconds)
        if not careful:
            best = shared(best, interner, costs)
    readers = _readers(best)
    return [_oriented(output) if readers[output.node] == 1 else output for output in best]


def _readers(outputs: Sequence[Use]) -> Counter[Node]:
    readers = Counter(output.node for output in outputs)
    for node in in_order(outputs):
        readers.update({arg.node for arg in node.args})
    return readers


def _oriented(output: Use) -> Use:
    """The same result from a node that has its axes in the order wanted, so that nothing is transposed after it."""
    node = output.node
    if not node.args or output.axes == node.whole.axes:
        return output
    labels = [*output.axes, *range(node.ndim, len(node.sizes))]
    sizes = tuple(size for _, size in sorted(zip(labels, node.sizes, strict=True)))
    return replace(node, args=tuple(arg.renamed(labels) for arg in node.args), sizes=sizes).whole
