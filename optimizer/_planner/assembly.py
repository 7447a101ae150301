"""Joining the steps that form each node into one plan."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from optimizer._logical import nodes
from optimizer._logical.listing import flatten
from optimizer._logical.nodes import Input, Node, Use, in_order, with_args
from optimizer._logical.program import Program
from optimizer._logical.query import letter
from optimizer._plan.schedule import Access, Check, Result, Schedule, Step
from optimizer._planner.costs import Costs, Fragment

# A check reads a tensor of up to this many bytes. A larger one it computes again, so that it need not be kept whole.
_KEPT_FOR_CHECK = 16e6
# Computing tensors again for each reader may make a plan this many times longer.
_MOST_GROWTH = 4


class _Placed(NamedTuple):
    """A fragment in the plan. One that is computed again for each reader is placed several times."""

    node: Node
    fragment: Fragment
    inputs: tuple["_Placed | int", ...]  # for each leaf, its fragment or the number of the operand
    place: int
    tensor: int  # that its last step makes


def assemble(program: Program, outputs: Sequence[Use], costs: Costs) -> Schedule:
    """Without guards or partitions. `costs` holds just the fragments that are needed, each after those it reads."""
    placing = _Placing(outputs, costs, len(program.signatures))
    placed, first_of = placing.placed, placing.first_of
    names = _Names(placed)
    steps: list[Step] = []
    for each in placed:
        steps += _steps_of(each, names.indices[each.place])
        if each.node.written:
            most = min(_KEPT_FOR_CHECK, costs.request.roomy_bytes / 4)
            ready = {x.node: x for x in placed[: each.place] if x.fragment.steps[-1].estimate.bytes <= most}
            steps[-1] = replace(steps[-1], check=_check(each, ready))
    wanted = program.returns_sparse(costs.request.output)
    results = [
        Result(
            first_of[node].tensor,
            tuple([first_of[node].fragment.order.index(axes.index(n)) for n in range(len(axes))]),
            sparse,
            keeps_zeros,
        )
        for (node, axes), sparse, keeps_zeros in zip(outputs, wanted, program.keeps_zeros(), strict=True)
    ]
    return Schedule(
        *(program, program.signatures, tuple(names.sizes), tuple(names.labels), tuple(steps), tuple(results)),
        output=costs.request.output,
        strict=costs.request.strict,
        scheduler=costs.request.scheduler,
        estimator=costs.estimator(first_of),
        seconds=sum(each.fragment.plans[0].seconds for each in placed),
    )


class _Placing:
    """The fragments in the order in which they run."""

    def __init__(self, outputs: Sequence[Use], costs: Costs, operands: int) -> None:
        self.placed: list[_Placed] = []
        self.first_of: dict[Node, _Placed] = {}
        self._costs, self._last_tensor = costs, operands - 1
        self._results = {output.node for output in outputs}
        self._taken: set[Node] = set()  # too large to share, and read already
        for node in costs.fragments:
            self.first_of[node] = self._place(node)

    def _place(self, node: Node) -> _Placed:
        fragments, placed, inputs = self._costs.fragments, self.placed, {}
        for leaf in dict.fromkeys(fragments[node].leaves):
            inputs[leaf] = self.first_of.get(leaf) or leaf.source  # type: ignore[attr-defined]
            if leaf in self._taken and leaf not in self._results and len(placed) < _MOST_GROWTH * len(fragments):
                inputs[leaf] = self._place(leaf)
            elif leaf in self.first_of and fragments[leaf].steps[-1].estimate.bytes > self._costs.request.shared_bytes:
                self._taken.add(leaf)
        self._last_tensor += len(fragments[node].steps)
        sources = tuple(map(inputs.__getitem__, fragments[node].leaves))
        placed.append(_Placed(node, fragments[node], sources, len(placed), self._last_tensor))
        return placed[-1]


class _Names:
    """Numbers the plan's indices. A reader shares those of a tensor that it reads, the largest tensors first, unless
    two of its own would become one. Steps can run together only along an index that they share.
    """

    def __init__(self, placed: Sequence[_Placed]) -> None:
        queries = [each.fragment.contraction.query for each in placed]
        if len(queries) == 1 and len(set(queries[0].labels)) == len(queries[0].labels):
            self.sizes, self.labels = list(queries[0].sizes), list(queries[0].labels)
            self.indices = [list(range(len(self.sizes)))]
            return
        # Each class of indices maps the places of its fragments to their own numbers for it.
        classes = [[{place: index} for index in range(len(query.sizes))] for place, query in enumerate(queries)]
        edges = [
            (each.place, axes, source)
            for each, query in zip(placed, queries, strict=True)
            for axes, source in zip(query.inputs, each.inputs, strict=True)
            if isinstance(source, _Placed)
        ]
        for reader, axes, source in sorted(edges, key=lambda edge: -edge[2].fragment.steps[-1].estimate.bytes):
            for mine, theirs in zip(axes, queries[source.place].output, strict=True):
                small, large = sorted([classes[reader][mine], classes[source.place][theirs]], key=len)
                if large.keys().isdisjoint(small):
                    large |= small
                    for place, index in small.items():
                        classes[place][index] = large
        distinct = list({id(members): members for own in classes for members in own}.values())
        numbers = {id(members): number for number, members in enumerate(distinct)}
        self.indices = [[numbers[id(members)] for members in own] for own in classes]
        self.sizes = [next(queries[place].sizes[index] for place, index in members.items()) for members in distinct]
        self.labels = [""] * len(distinct)
        wished = [
            [queries[p].labels[x] for p, x in sorted(members.items()) if placed[p].node.labels] for members in distinct
        ]
        for number in sorted(range(len(distinct)), key=lambda number: not wished[number]):
            beside = {self.labels[other] for place in distinct[number] for other in self.indices[place]}
            spare = itertools.chain(wished[number], map(letter, itertools.count()))
            self.labels[number] = next(label for label in spare if label not in beside)


def _steps_of(placed: _Placed, indices: Sequence[int]) -> list[Step]:
    fragment = placed.fragment
    shift = placed.tensor + 1 - len(fragment.steps) - len(fragment.leaves)
    if not shift and list(indices) == list(range(len(indices))) and placed.inputs == tuple(range(len(placed.inputs))):
        return list(fragment.steps)

    def named(own: Sequence[int]) -> tuple[int, ...]:
        return tuple([indices[index] for index in own])

    def moved(access: Access) -> Access:
        source = placed.inputs[access.tensor] if access.tensor < len(placed.inputs) else access.tensor + shift
        if isinstance(source, _Placed):
            # The axes of a step's output are its levels.
            access, source = (
                replace(access, axes=tuple([access.axes[axis] for axis in source.fragment.order])),
                source.tensor,
            )
        return replace(access, tensor=source, axes=named(access.axes), order=named(access.order))

    return [
        replace(
            step,
            inputs=tuple(map(moved, step.inputs)),
            loops=named(step.loops),
            output=named(step.output),
            orbits=tuple(map(named, step.orbits)),
            mirror=named(step.mirror),
        )
        for step in fragment.steps
    ]


def _check(checked: _Placed, ready: Mapping[Node, _Placed]) -> Check:
    """What was written, in terms of the operands and the tensors that are `ready`."""
    assert checked.node.written is not None

    def needs(node: Node) -> Sequence[Use]:
        return () if node in ready and node.kind != "filled" else (node.written,) if node.written else node.args

    tensors: list[int] = []
    copies: dict[Node, Use] = {}
    for node in in_order([checked.node.written], needs=needs):
        args = [copies[arg].renamed(axes) for arg, axes in needs(node)]
        if args or nodes.is_constant(node):
            copies[node] = args[0] if node.written else with_args(node, args)
            continue
        order = node.whole.axes if isinstance(node, Input) else ready[node].fragment.order
        shape = tuple([node.sizes[axis] for axis in order])
        copies[node] = Use(nodes.leaf(len(tensors), shape, node.dtype, node.kind == "sparse"), order)
        tensors.append(node.source if isinstance(node, Input) else ready[node].tensor)
    written, axes = checked.node.written
    levels = {axis: level for level, axis in enumerate(checked.fragment.order)}
    return Check(flatten([copies[written].renamed(axes).renamed(levels)]), tuple(tensors))
