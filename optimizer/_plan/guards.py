"""What a plan assumes beyond shapes, and the steps that repeat others as long as that holds."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from optimizer._plan.schedule import Access, Guard, Schedule


class Identities:
    """Tells which reads give the same arrays, by the guards alone."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self.first_of = {
            tensor: guard.tensors[0] for guard in guards if guard.kind == "same" for tensor in guard.tensors
        }
        self.symmetric = {guard.tensors[0] for guard in guards if guard.kind == "symmetric"}

    def tensor(self, access: Access) -> int:
        return self.first_of.get(access.tensor, access.tensor)

    def identify(self, access: Access) -> tuple[int, bool]:
        return (tensor := self.tensor(access)), tensor in self.symmetric and access.levels.depth == len(
            access.axes
        ) == 2

    def of(self, access: Access) -> tuple[int, tuple[int, ...]]:
        tensor, placement = self.tensor(access), tuple(map(access.order.index, access.axes))
        return tensor, tuple(sorted(placement)) if tensor in self.symmetric else placement


def repeats(
    schedule: Schedule, numbers: Iterable[int], cut: Collection[int] = (), guards: Iterable[Guard] = ()
) -> dict[int, int]:
    """Of these steps, each that computes what an earlier one does when these indices are cut, with that one.

    `guards` are assumed beside the plan's own.
    """
    identities, first = Identities([*schedule.guards, *guards]), len(schedule.operands)
    known: dict[Hashable, int] = {}
    found = {}
    for number in numbers:
        step = schedule.steps[number]
        if step.gives != "part":  # equal nodes were merged before they were planned
            continue
        depth = step.loops.index
        reads = [(identities.of(a), tuple(map(depth, a.order)), a.conversion == "nonzeros") for a in step.inputs]
        key = (
            tuple(sorted(reads)),
            tuple([(schedule.sizes[index], index in cut and (index,)) for index in step.loops]),
            tuple(map(depth, step.output)),
            *(step.levels, step.assembly, step.dtype, step.semiring),
        )
        if (earlier := known.setdefault(key, number)) != number:
            found[number] = earlier
            identities.first_of[first + number] = first + earlier
    return found


def operand_guards(same: Sequence[Sequence[int]], symmetric: Sequence[int]) -> tuple[Guard, ...]:
    equalities = [Guard("same", tuple(operands)) for operands in same if len(operands) > 1]
    return (*equalities, *[Guard("symmetric", (operand,)) for operand in symmetric])


def guarded(schedule: Schedule, same: Sequence[Sequence[int]], symmetric: Sequence[int]) -> Schedule:
    """The plan with its guards. Of these facts about its operands, it keeps the kinds that spare it work."""
    numbers = range(len(schedule.steps))
    may_repeat = sum([step.gives == "part" for step in schedule.steps]) > 1
    options = dict.fromkeys([(), operand_guards(same, ()), operand_guards(same, symmetric)] if may_repeat else [()])
    best: tuple[Guard, ...] = ()
    if any([step.uses_symmetry for step in schedule.steps]):
        best = operand_guards(same, symmetric)
    elif len(options) > 1:
        best = max(options, key=lambda guards: len(repeats(schedule, numbers, guards=guards)))
    guards = best + finite_guards(schedule)
    return schedule if guards == schedule.guards else replace(schedule, guards=guards)


def finite_guards(schedule: Schedule) -> tuple[Guard, ...]:
    """For the tensors that get multiplied by zeros which stand for missing entries, or that lose such a product."""
    if schedule.strict:
        return ()
    exposed: set[int] = set()
    # For each part: the tensors under it, and whether the others of its einsum are exposed.
    parts: dict[int, tuple[frozenset[int], bool]] = {}
    for tensor, step in enumerate(schedule.steps, len(schedule.operands)):
        if step.expression or np.dtype(step.dtype).kind not in "fc":
            continue
        factors = [
            parts.get(access.tensor) or (frozenset([access.tensor]), access.conversion == "nonzeros")
            for access in step.inputs
        ]
        for place, (_, exposes) in enumerate(factors):
            if exposes:
                exposed.update(*(tensors for tensors, _ in factors[:place] + factors[place + 1 :]))
        if step.gives == "part":
            under = frozenset[int]().union(*(tensors for tensors, _ in factors))
            parts[tensor] = under, step.padded or any([exposes for _, exposes in factors])
    return (Guard("finite", tuple(sorted(exposed))),) if exposed else ()
