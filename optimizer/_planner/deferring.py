"""The nodes that the search leaves until it has seen their reader."""

from collections import Counter
from collections.abc import Sequence

from optimizer._logical.nodes import Aggregate, Node, arguments_of, is_sum, semiring_of
from optimizer._logical.semirings import PLUS_TIMES


def joined_tables(nodes: Sequence[Node]) -> set[Node]:
    """The einsums over a sum that only one other einsum reads, which will most likely take them apart."""
    readers = Counter([arg for node in nodes for arg in {use.node for use in arguments_of(node)}])
    einsums = {node for node in nodes if isinstance(node, Aggregate) and semiring_of(node) is PLUS_TIMES}
    read = {use.node for node in einsums for use in arguments_of(node) if readers[use.node] == 1}
    return {node for node in einsums & read if any([is_sum(use.node) for use in arguments_of(node)])}
