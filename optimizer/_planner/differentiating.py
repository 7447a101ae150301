"""The forms that a program with derivatives may take, which differ in whether its einsums are split first.

Split into the steps of its best plan, an einsum gives every factor's gradient for a few times its own cost. Left
whole, each gradient is an einsum with its own best plan, which can also use a mask that lies outside the einsum.
"""

from collections.abc import Iterator, Sequence

from optimizer._logical.gradients.expansion import expanded, unaliased
from optimizer._logical.nodes import Derivative, Node, Use, factors_of, in_order, semiring_of
from optimizer._logical.reach import with_settled_entries
from optimizer._planner.costs import Costs

# With up to so many factors, the search for shared parts finds what a tree would share. Past the second figure, one
# einsum for each factor takes over a second to plan.
_MOST_LEFT_WHOLE = 4
_MOST_TRIED_WHOLE = 10


def forms_of(outputs: Sequence[Use], costs: Costs) -> Iterator[list[Use]]:
    outputs = with_settled_entries(outputs)
    if not any([isinstance(node, Derivative) for node in in_order(outputs)]):
        yield unaliased(outputs)
        return
    counts: list[int] = []

    def tree(node: Node, most: int) -> Sequence[Sequence[int]] | None:
        semiring = semiring_of(node)
        assert semiring is not None
        # A selection looks at every term of a step, so only a tree keeps those few.
        if semiring.is_linear:
            counts.append(len(factors_of(node)))
            if counts[-1] <= most:
                return None
        return costs.tree(unaliased([node.whole])[0].node)

    yield expanded(outputs, lambda node: tree(node, _MOST_LEFT_WHOLE))
    if costs.request.scheduler != "default" and any([_MOST_LEFT_WHOLE < n <= _MOST_TRIED_WHOLE for n in counts]):
        yield expanded(outputs, lambda node: tree(node, _MOST_TRIED_WHOLE))
