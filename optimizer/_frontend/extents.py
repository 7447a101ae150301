"""The sizes of the indices that a condition compares, which come from the tensors around it."""

from collections.abc import Sequence
from typing import Any

from optimizer._errors import SubscriptError
from optimizer._frontend.syntax import access_in, bound_by
from optimizer._logical.nodes import Use


def with_sizes(tree: Any, scope: dict[str, Use], outer: dict[str, int], bound: Sequence[str] | None) -> Any:
    """Each condition gets the sizes of its indices, from the tensors that have them where they are bound."""
    if not any([part.data == "condition" for part in tree.iter_subtrees()]):
        return tree
    own = _free_sizes(tree, scope)
    sizes = (
        own
        if bound is None
        else {x: n for x, n in outer.items() if x not in bound} | {x: own[x] for x in bound if x in own}
    )
    if tree.data == "condition":
        left, _, right = map(str, tree.children)
        if left == right or not {left, right} <= sizes.keys():
            cause = (
                "compares an index with itself"
                if left == right
                else f"names index {min({left, right} - sizes.keys())!r}, which no tensor there has"
            )
            raise SubscriptError(f"the condition [{' '.join(tree.children)}] {cause}")
        return type(tree)("condition", [*tree.children, sizes])
    inner = bound_by(tree)
    parts = [with_sizes(x, scope, sizes, inner) if hasattr(x, "data") else x for x in tree.children]
    return type(tree)(tree.data, parts)


def _free_sizes(tree: Any, scope: dict[str, Use]) -> dict[str, int]:
    if tree.data == "access":
        name, labels = access_in(tree)
        node, axes = scope[name]
        return {labels[axis]: size for axis, size in zip(axes, node.shape, strict=True) if axis < len(labels)}
    parts = [_free_sizes(child, scope) for child in tree.children if hasattr(child, "data")]
    return {label: size for part in parts for label, size in part.items() if label not in bound_by(tree)}
