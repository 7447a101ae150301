"""A program's nodes as one numbered list of steps, in which a contraction appears as the steps of its schedule."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from optimizer._api.plan import Plan, PlanStep
from optimizer._plan.explain import format_count, format_seconds, step_details, tensor_name
from optimizer._plan.powers import predicted_powers
from optimizer._plan.schedule import Schedule
from optimizer._programs.costs import Cost, letter
from optimizer._programs.nodes import CAST, Node, Use
from optimizer._programs.program import Program
from optimizer._programs.text import OPERATORS
from optimizer._runtime.executable import Executable
from optimizer._runtime.loops import loops_of

_SYMBOLS = {name: symbol for symbol, name in OPERATORS.items()} | {"power": "^"}
# A schedule's own name for a tensor, and the empty brackets that follow a scalar.
_LOCAL_NAME = re.compile(r"\b(x\d+|t\d+|out)\b(\[\])?")


class Told(NamedTuple):
    step: PlanStep
    lines: list[str]


class Narrator:
    """Is given the nodes in the order in which they run."""

    def __init__(self, program: Program, outputs: Sequence[Use], timings: bool = True, loops: bool = False) -> None:
        self._program = program
        self._outputs = outputs
        self._timings = timings
        self._loops = loops
        self._numbers: dict[Node, int] = {}  # of tensors, with the operands first and then the steps
        self._names = list(program.operands)
        taken = {*program.operands, *program.results}
        self._spare_names = (name for number in itertools.count() if (name := f"t{number}") not in taken)
        self._results = {
            use.node: name for name, use in zip(program.results, outputs, strict=True) if use == use.node.whole
        }

    def contraction(self, node: Node, schedule: Schedule, resumed: bool = False) -> list[Told]:
        """A `resumed` schedule was made in mid-run for the rest of the node, so its operands are not the node's."""
        operands, first = len(schedule.operands), len(self._names) - len(self._program.operands)
        numbers: list[int | None] = [None] * operands if resumed else [self._number(arg) for arg, _ in node.args]
        names = [f"rest{n}" for n in range(operands)] if resumed else [self._name(arg) for arg, _ in node.args]
        for number in range(len(schedule.steps)):
            numbers.append(len(self._names))
            names.append(self._christen(node if number == len(schedule.steps) - 1 else None))
        renaming = {tensor_name(schedule, tensor): name for tensor, name in enumerate(names)}

        def rename(match: re.Match[str]) -> str:
            name = renaming.get(match[1], match[1])
            return name + (match[2] or "") if name in self._names or resumed else name

        told, powers = [], predicted_powers(schedule)
        for number, step in enumerate(Plan(schedule).steps):
            lines = list(step_details(schedule, number, powers, self._timings, first))
            if self._loops:
                lines += [f"| {line}" for line in loops_of(schedule, number, Executable(schedule).arithmetic)]
            inputs = tuple(found for tensor in step.inputs if (found := numbers[tensor]) is not None)
            renamed = replace(step, formula=_LOCAL_NAME.sub(rename, step.formula), inputs=inputs)
            told.append(Told(renamed, [_LOCAL_NAME.sub(rename, line) for line in lines]))
        return told

    def cellwise(self, node: Node, cost: Cost, bound: float | None) -> Told:
        """Any computed node but a contraction."""
        inputs = tuple(number for arg, _ in node.args if (number := self._number(arg)) is not None)
        right = self._right_side(node)
        formula = f"{self._christen(node)}[{_labels(range(node.ndim))}] = {right}"
        form = "scalar" if not node.ndim else "dense" if node.kind == "dense" else "sparse"
        kernel = "fold" if node.op == "fold" else "pointwise"
        loops = tuple(map(letter, range(0 if node.op == "fill" else len(node.sizes))))
        figures = cost.nnz, bound or 0.0, cost.flops, cost.seconds
        estimate = f"{format_count(cost.nnz)} nonzeros" + ("" if bound is None else f" (at most {format_count(bound)})")
        estimate += f", {format_count(cost.flops)} flops" + f", {format_seconds(cost.seconds)}" * self._timings
        return Told(
            PlanStep(formula, inputs, loops, loops[: node.ndim], form, kernel, *figures),
            [
                f"kernel    {kernel}",
                f"output    {form}" + " with a fill value" * (node.kind == "filled"),
                f"estimate  {estimate}",
            ],
        )

    def text(self, told: Sequence[Told]) -> str:
        """The steps, then each result that is only another view of a tensor."""
        paragraphs = [
            "\n  ".join([f"step {number}: {step.formula}", *lines]) for number, (step, lines) in enumerate(told)
        ]
        for name, use in zip(self._program.results, self._outputs, strict=True):
            if self._name(use.node) != name:
                paragraphs.append(f"result: {name}[{_labels(range(len(use.axes)))}] = {self._access(use)}")
        return "\n\n".join(paragraphs)

    def _right_side(self, node: Node) -> str:
        args = list(map(self._access, node.args))
        if node.op == "fill":
            return f"fill({self._name(node.args[0].node)})"
        if node.op == "fold":
            return f"{node.name}[{_labels(range(node.ndim, len(node.sizes)))}] {args[0]}"
        where = f" where {args.pop(0)} is stored" if node.op == "mask" else ""
        if node.name in _SYMBOLS:
            return f" {_SYMBOLS[node.name]} ".join(args) + where
        return f"{node.dtype if node.name == CAST else node.name}({', '.join(args)}){where}"

    def _christen(self, node: Node | None) -> str:
        """Names the next step's output, which may be a node's."""
        if node is not None:
            self._numbers[node] = len(self._names)
        self._names.append(self._results[node] if node in self._results else next(self._spare_names))
        return self._names[-1]

    def _number(self, node: Node) -> int | None:
        return node.source if node.op == "input" else self._numbers.get(node)

    def _name(self, node: Node) -> str:
        number = self._number(node)
        return str(node.fill) if number is None else self._names[number]

    def _access(self, use: Use) -> str:
        return self._name(use.node) + ("" if use.node.op == "constant" else f"[{_labels(use.axes)}]")


def _labels(indices: Iterable[int]) -> str:
    return ",".join(map(letter, indices))
