"""Which axes of the operands meet, in an einsum or a program, so that they can agree on sizes and names."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from optimizer._errors import SubscriptError
from optimizer._frontend.subscripts import ELLIPSIS, Subscripts, distinct_in, expand, parse, spell
from optimizer._frontend.syntax import access_in, bound_by, is_program, parse_program
from optimizer._logical.program import numbered
from optimizer._logical.query import Query, letter


class Indices(NamedTuple):
    """Axes that meet anywhere in the program have one index."""

    operands: Sequence[Sequence[str]]
    results: dict[str, Sequence[str]]
    letters: dict[str, str]  # the index of each label, as it was first used

    def check_orders(self, titles: Sequence[str], orders: Sequence[int]) -> None:
        for title, term, order in zip(titles, self.operands, orders, strict=True):
            if len(term) != order:
                raise SubscriptError(f"{title} has {order} axes, but its subscripts {spell(term)!r} name {len(term)}")


def operand_names(written: Any) -> Sequence[str]:
    """An einsum's operands are x0, x1 and so on."""
    if is_program(written):
        return parse_program(written).operands
    return numbered("x", len((parse(written) if isinstance(written, str) else written).inputs))


def orders_of(written: str) -> list[int | None]:
    """The number of each operand's axes, unless an ellipsis leaves that open."""
    terms = _of_text(written).operands if is_program(written) else parse(written).inputs
    return [None if ELLIPSIS in tuple(term) else len(term) for term in terms]


def indices_of(written: str | Subscripts | Query, orders: Sequence[int]) -> Indices:
    if isinstance(written, Query):
        labels = [label.removesuffix("'") for label in written.labels]  # a broadcast axis meets its namesake
        terms, output = [[labels[x] for x in axes] for axes in written.inputs], [labels[x] for x in written.output]
        return _compared(Indices(terms, {"out": output}, {}), [labels[x] for x in written.distinct])
    if isinstance(written, str) and is_program(written):
        parse_program(written).check_count(len(orders))
        return _of_text(written)
    inputs, kept = expand(subscripts := parse(written) if isinstance(written, str) else written, orders)
    indices = Indices(inputs, {"out": kept}, {label: label for term in inputs for label in term})
    return _compared(indices, distinct_in(subscripts, inputs))


def _compared(indices: Indices, labels: Sequence[str]) -> Indices:
    """Indices that are compared must number their names alike, so they become one."""

    def merged(term: Sequence[str]) -> Sequence[str]:
        return [labels[0] if label in labels else label for label in term] if labels else term

    results = {name: merged(term) for name, term in indices.results.items()}
    letters = dict(zip(indices.letters, merged(list(indices.letters.values())), strict=True))
    return Indices(list(map(merged, indices.operands)), results, letters)


@lru_cache(maxsize=128)
def _of_text(text: str) -> Indices:
    parsed = parse_program(text)
    groups: dict[Hashable, list[Hashable]] = {}  # each axis's list of those that it meets, which they all share
    orders: dict[str, int] = {}
    first_uses: dict[str, Hashable] = {}

    def join(name: str, labels: tuple[str, ...], scope: dict[str, Hashable]) -> None:
        if orders.setdefault(name, len(labels)) != len(labels):
            raise SubscriptError(f"{name} is used with {orders[name]} indices, and with {len(labels)}")
        for position, label in enumerate(labels):
            own = groups.setdefault((name, position), [(name, position)])
            other = groups[scope.setdefault(label, (name, position))]
            if own is not other:
                smaller, larger = sorted((own, other), key=len)
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
            first_uses.setdefault(label, (name, position))

    def visit(tree: Any, scope: dict[str, Hashable]) -> None:
        if tree.data == "access":
            join(*access_in(tree), scope)
            return
        if tree.data == "condition":
            pair = str(tree.children[0]), str(tree.children[2])
            join(f"[{len(orders)}]", pair, scope)
            join(f"[{len(orders) - 1}]", pair[::-1], scope)
            return
        if tree.data == "call" and tree.children[0] in ("grad", "jvp"):
            # The result has the indices of one argument. Each of the others shares its own with its weights alone.
            own: list[dict[str, Hashable]] = [{} for _ in tree.children]
            is_grad = tree.children[0] == "grad"
            for place, child in enumerate(tree.children[1:]):
                visit(child, scope if place == is_grad else own[0 if is_grad else (place + 1) // 2])
            return
        bound = bound_by(tree)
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

    axes = {axis: group[0] for axis, group in groups.items()}
    # Keeping the program's own labels, where they are letters, lets errors name them.
    letters: dict[Hashable, str] = {}
    for label, axis in first_uses.items():
        if len(label) == 1 and label.isalpha():
            letters.setdefault(axes[axis], label)
    spare = [char for char in map(letter, range(len(set(axes.values())) + 52)) if char not in letters.values()]
    for axis in axes:
        if axes[axis] not in letters:
            letters[axes[axis]] = spare.pop(0)

    def term(name: str) -> Sequence[str]:
        return [letters[axes[name, position]] for position in range(orders[name])]

    return Indices(
        list(map(term, parsed.operands)),
        {output.name: term(output.name) for output in parsed.outputs},
        {label: letters[axes[axis]] for label, axis in first_uses.items()},
    )
