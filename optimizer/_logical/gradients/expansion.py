"""From a program with `Derivative` nodes to one without, in which value and derivatives share their nodes."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from optimizer._logical.gradients.backward import Backward, active_nodes, opened_factors
from optimizer._logical.gradients.cells import is_one, number
from optimizer._logical.gradients.cotangents import Outer, Term, total, untied
from optimizer._logical.gradients.derivatives import variables_of
from optimizer._logical.nodes import (
    Aggregate,
    Derivative,
    Node,
    Use,
    constant,
    contracted,
    densified,
    in_order,
    leaf,
    mapped,
    masked,
    semiring_of,
    sizes_of,
    stored,
    with_args,
)
from optimizer._logical.operators import CAST, OPERATORS

# For an einsum that is differentiated: the tensors that each step of its tree takes, or None to leave it whole.
Trees = Callable[[Node], Sequence[Sequence[int]] | None]


def unaliased(outputs: Sequence[Use]) -> list[Use]:
    """With the plain row for each operator that differs from it only in its derivative."""
    made: dict[Node, Use] = {}
    for node in in_order(outputs):
        args = tuple([made[arg].renamed(axes) for arg, axes in node.args])
        if node.op.plain == CAST.name:
            made[node] = args[0]
        elif node.op.plain or args != node.args:
            made[node] = replace(node, op=OPERATORS[node.op.plain or node.op.name], args=args).whole
        else:
            made[node] = node.whole
    return [made[node].renamed(axes) for node, axes in outputs]


def expanded(outputs: Sequence[Use], trees: Trees) -> list[Use]:
    return unaliased(_Expansion(outputs, trees).outputs)


class _Expansion:
    def __init__(self, outputs: Sequence[Use], trees: Trees) -> None:
        nodes = in_order(outputs)
        self._groups: dict[Hashable, list[Node]] = {}  # the derivatives that one backward pass serves
        for node in nodes:
            if isinstance(node, Derivative):
                self._groups.setdefault(_pass_of(node), []).append(node)
        self._differentiated: set[Node] = set()
        for group in self._groups.values():
            self._differentiated.update(active_nodes(group[0].args[:1], _variables(group)))
        self._steps: set[Node] = set()
        self._passes: dict[Hashable, Backward] = {}
        self._made: dict[Node, Use] = {}
        for node in nodes:
            args = tuple([self._made[arg].renamed(axes) for arg, axes in node.args])
            if isinstance(node, Derivative):
                use = self._derivative(node, args)
            else:
                use = node.whole if args == node.args else with_args(node, args)
                if node in self._differentiated and isinstance(node, Aggregate) and semiring_of(node):
                    use = self._in_steps(use.node, trees)
            self._made[node] = use
        self.outputs = [self._made[node].renamed(axes) for node, axes in outputs]

    def _in_steps(self, node: Node, trees: Trees) -> Use:
        """The einsum as the nodes of its tree, which the backward pass then walks once for all of its factors."""
        tensors, semiring = opened_factors(node, self._steps), semiring_of(node)
        assert semiring is not None
        is_sparse = node.kind != "dense"
        if len(tensors) < 3 or 0 in node.sizes:
            return node.whole
        groups = trees(contracted(tensors, node.whole.axes, node.dtype, semiring, is_sparse).node)
        if groups is None:
            return node.whole
        holders = Counter([index for axes in (node.whole.axes, *[x.axes for x in tensors]) for index in set(axes)])
        for group in groups[:-1]:
            factors = [tensors[number] for number in group]
            holders.subtract([index for factor in factors for index in set(factor.axes)])
            kept = tuple([index for index in sizes_of(factors) if holders[index]])
            holders.update(kept)
            # A zero that stands for a missing entry might meet an inf.
            is_held = any([factor.node.kind != "dense" and not set(factor.axes).isdisjoint(kept) for factor in factors])
            tensors.append(contracted(factors, kept, node.dtype, semiring, is_held))
            self._steps.add(tensors[-1].node)
        root = contracted([tensors[number] for number in groups[-1]], node.whole.axes, node.dtype, semiring, is_sparse)
        self._steps.add(root.node)
        return root

    def _derivative(self, node: Node, args: Sequence[Use]) -> Use:
        (value, variable, *_), key = args, _pass_of(node)
        group = self._groups[key]
        if node.op.name == "jvp":
            return self._forward(node, args)
        if key not in self._passes:
            if node.op.name == "grad":
                seed = _seed(value, args[2] if len(args) > 2 else number(1, value.node.dtype))
            else:
                seed = value.node, Term(number(1, value.node.dtype), tuple(map(Outer, value.axes)))
            is_last = self._differentiated.isdisjoint(group)
            self._passes[key] = Backward([seed], _variables(group), self._steps, is_last)
        terms = self._passes[key].terms[variable.node]
        if node.op.name == "grad":
            return _gradient(variable.node, terms).renamed(variable.axes)
        labels = dict(enumerate(variable.axes)) | {Outer(axis): axis for axis in value.axes}
        pattern = [stored(variable.node.whole, node.dtype)] if variable.node.kind == "sparse" else []
        return _like(node, [use.renamed(labels) for use in _tensors(variable.node, terms, pattern, node.kind)])

    def _forward(self, node: Node, args: Sequence[Use]) -> Use:
        """The backward pass is linear in its cotangent, so the backward pass of that is the forward one."""
        value, variables = args[0], args[1::2]
        unknown = leaf(object(), value.node.shape, value.node.dtype, False)
        is_last = node not in self._differentiated
        first = Backward([_seed(value, unknown.whole.renamed(value.axes))], _variables([node]), self._steps, is_last)
        seeds = [
            _seed(_gradient(x.node, first.terms[x.node]).renamed(x.axes), tangent)
            for x, tangent in zip(variables, args[2::2], strict=True)
        ]
        terms = Backward(seeds, [unknown], self._steps, is_last).terms[unknown]
        return _like(node, [use.renamed(value.axes) for use in _tensors(unknown, terms, [], node.kind)])


def _pass_of(node: Node) -> Hashable:
    value = node.args[0]
    if node.op.name != "grad":
        return node
    return value.node, *[(own, *map(value.axes.index, axes)) for own, axes in node.args[2:]]


def _variables(group: Sequence[Node]) -> set[Node]:
    return {use.node for node in group for use in variables_of(node)}


def _seed(value: Use, cotangent: Use) -> tuple[Node, Term]:
    numbers = {label: axis for axis, label in enumerate(value.axes)}
    return value.node, Term(cotangent.renamed(numbers), value.node.whole.axes)


def _tensors(node: Node, terms: Sequence[Term], more: Sequence[Use], kind: str) -> list[Use]:
    """Each term times `more`. Its identities are factors of an einsum, from which a reader's rewrite can drop them."""
    tensors = []
    for term in terms:
        factors = [*untied(term, node, range(node.ndim))[0], *more]
        if len(factors) > 1:
            factors = [factor for factor in factors if not is_one(factor)]
            tensors.append(contracted(factors, tuple(sizes_of(factors)), node.dtype, sparse=kind == "sparse"))
        else:
            tensors += factors
    return tensors


def _gradient(variable: Node, terms: Sequence[Term]) -> Use:
    tensors = _tensors(variable, terms, [], variable.kind)
    if variable.kind == "sparse":
        return masked(variable.whole, total(tensors or [constant(0, variable.dtype)]))
    return _like(variable, tensors)


def _like(model: Node, tensors: Sequence[Use]) -> Use:
    """Their sum, with the model's axes and kind."""
    use = total(tensors or [constant(0, model.dtype)])
    if len(use.axes) < model.ndim:
        use = mapped(CAST, [use], model.dtype, dict(enumerate(model.shape)))
    if model.kind == "dense":
        return densified(use)
    return use if use.node.kind == "sparse" else contracted([densified(use)], use.axes, model.dtype, sparse=True)
