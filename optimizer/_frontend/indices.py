"""Which axes of a program's operands must agree, said as an einsum, so that files can be read together."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from optimizer._errors import SubscriptError
from optimizer._frontend.text import access_in, parse_program
from optimizer._logical.query import letter


class Indices(NamedTuple):
    """Axes that meet anywhere in the program have one letter."""

    operands: list[str]
    results: dict[str, str]
    letters: dict[str, str]  # for each label, as it was first used


def indices_of(text: str) -> Indices:
    from scipy.cluster.hierarchy import DisjointSet

    parsed, axes = parse_program(text), DisjointSet()
    orders: dict[str, int] = {}
    first_uses: dict[str, Hashable] = {}

    def join(name: str, labels: tuple[str, ...], scope: dict[str, Hashable]) -> None:
        if orders.setdefault(name, len(labels)) != len(labels):
            raise SubscriptError(f"{name} is used with {orders[name]} indices, and with {len(labels)}")
        for position, label in enumerate(labels):
            axes.add((name, position))
            axes.merge(scope.setdefault(label, (name, position)), (name, position))
            first_uses.setdefault(label, (name, position))

    def visit(tree: Any, scope: dict[str, Hashable]) -> None:
        if tree.data == "access":
            join(*access_in(tree), scope)
            return
        bound = list(map(str, tree.children[1].children)) if tree.data == "fold" else []
        hidden = {label: scope.pop(label) for label in bound if label in scope}
        for child in tree.children:
            if hasattr(child, "data"):
                visit(child, scope)
        for label in bound:
            scope.pop(label, None)
        scope |= hidden

    for target, _, tree in parsed.statements:
        scope: dict[str, Hashable] = {}
        visit(tree, scope)
        join(*target, scope)

    # Keeping the program's own labels, where they are letters, lets errors name them.
    letters: dict[Hashable, str] = {}
    for label, axis in first_uses.items():
        if len(label) == 1 and label.isalpha():
            letters.setdefault(axes[axis], label)
    spare = [char for char in map(letter, range(axes.n_subsets + 52)) if char not in letters.values()]
    for axis in axes:
        if axes[axis] not in letters:
            letters[axes[axis]] = spare.pop(0)

    def term(name: str) -> str:
        return "".join(letters[axes[name, position]] for position in range(orders[name]))

    return Indices(
        list(map(term, parsed.operands)),
        {output.name: term(output.name) for output in parsed.outputs},
        {label: letters[axes[axis]] for label, axis in first_uses.items()},
    )
