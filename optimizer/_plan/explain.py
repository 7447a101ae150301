"""Plans as text."""

import itertools
from collections.abc import Iterable, Sequence

from optimizer._formats.levels import describe
from optimizer._logical.operators import OPERATORS
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import format_bytes
from optimizer._plan.bands import banding_of
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.expression import spelled
from optimizer._plan.guards import repeats
from optimizer._plan.orbits import orders_of
from optimizer._plan.schedule import Access, Guard, Partition, Schedule, Step
from optimizer._plan.temporaries import fusion_of

_PRODUCTS = {"multiply": " * ", "add": " + ", "logical_and": " & "}


class Explanation:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._first = len(schedule.operands)
        self.names = _names(schedule)  # of each tensor

    def title(self) -> str:
        program = self._schedule.program
        assert program is not None
        if program.query is not None:
            return str(program.query)
        if program.origin is not None:
            return f"{program.origin} with {program.origin.spell(program.origin.distinct)} distinct"
        if program.text is None:
            return f"{', '.join(program.results)} from {', '.join(program.operands) or 'numbers'}"
        return "; ".join(filter(None, [line.partition("#")[0].strip() for line in program.text.splitlines()]))

    def text(self, timings: bool = True, notes: Sequence[Sequence[str]] = ()) -> str:
        """`notes` holds further lines for each step."""
        schedule = self._schedule
        totals = [f"{format_count(schedule.flops)} flops", f"peak {format_bytes(schedule.peak_bytes)}"]
        dtypes = ", ".join(dict.fromkeys(schedule.step_of(result).dtype for result in schedule.results))
        lines = [
            f"{self.title()}  ({dtypes}, {schedule.scheduler} scheduler, {schedule.estimator} estimator)",
            "predicted: " + ", ".join(totals + [format_seconds(schedule.seconds)] * timings),
        ]
        if schedule.guards:
            lines.append("assumes: " + "; ".join(map(self._guard, schedule.guards)))
        for each in schedule.relabellings:
            axes = f"ax{'e' if len(each.axes) > 1 else 'i'}s {_listed(each.axes)}"
            price = f"{format_count(each.entries)} entries" + f", {format_seconds(each.seconds)}" * timings
            lines.append(f"convert: {self.names[each.operand]} to the shared numbering of its {axes} ({price})")
        sharing = self._sharing()
        for number, step in enumerate(schedule.steps):
            lines += ["", f"step {number}: {self.formula(number)}"]
            details = [*self._details(step, sharing[number], timings), *(notes[number] if notes else ())]
            lines += ["  " + line for line in details]
        if others := list(self._other_results()):
            lines += ["", *others]
        if schedule.rejected and timings:
            lines += ["", "rejected:"]
            lines += [
                f"  {format_seconds(r.seconds):>9}  {format_count(r.flops):>9} flops  {r.summary}"
                for r in schedule.rejected
            ]
        return "\n".join(lines)

    def formula(self, number: int) -> str:
        step = self._schedule.steps[number]
        factors = [f"{self.names[access.tensor]}[{self.labels(access.axes)}]" for access in step.inputs]
        aggregate, condition = step.semiring, ""
        if step.semiring in SEMIRINGS:
            name = SEMIRINGS[step.semiring].add.__name__
            aggregate = OPERATORS[name].aggregate if name in OPERATORS else "any"
        summed = [index for index in step.loops if index not in step.output]
        target = f"{self.names[self._first + number]}[{self.labels(step.output)}]"
        if step.how:
            arguments = ", ".join([*factors, *map(str, step.how.numbers)])
            return f"{target} = {step.how.name}[{self.labels(summed)}]({arguments})"
        if step.expression:
            roots = [len(step.expression) - 1, *([] if step.when is None else [step.when])]
            (value, *conditions), named = spelled(step.expression, roots, factors.__getitem__, bool(summed))
            conditions = conditions or _visited(step, factors)
            condition = f" where {conditions[0]}" if conditions else ""
            condition += f", with {named}" if named else ""
        else:
            name = SEMIRINGS[step.semiring].multiply.__name__
            value = _PRODUCTS[name].join(factors) if name in _PRODUCTS else f"{name}({', '.join(factors)})"
        if summed:
            value = f"{aggregate}[{self.labels(summed)}] {value}"
        return f"{target} = {value}{condition}"

    def outline(self) -> str:
        """The whole plan on one line."""
        return "; ".join(
            f"{self.formula(number)} ({self.method(step)}, {describe(step.levels)})"
            for number, step in enumerate(self._schedule.steps)
        )

    def method(self, step: Step) -> str:
        return step.kernel if step.kernel != "loops" else f"loops {self.labels(step.loops) or 'none'}"

    def labels(self, indices: Iterable[int]) -> str:
        return ",".join(self._schedule.labels[index] for index in indices)

    def _details(self, step: Step, sharing: Sequence[str], timings: bool) -> Iterable[str]:
        estimate = step.estimate
        yield f"kernel    {self.method(step)}"
        yield "inputs    " + (", ".join(map(self._input, step.inputs)) or "none")
        yield f"output    {describe(step.levels)}" + (f" by {step.assembly}" if step.assembly != "dense" else "")
        yield from sharing
        if step.orbits:
            orders, saved = " and ".join(map(self.labels, step.orbits)), orders_of(step.orbits)
            yield f"symmetry  {orders} are visited in order of degree only, so one tuple stands for {saved:,}"
        if step.ranked:
            yield "layout    the matrix is relabelled by degree, so that its hubs lie side by side"
        if step.band and (banding := banding_of(step)):
            yield f"layout    the matrix is read in bands of {step.band:,} along {self.labels([banding.cut])}"
        if step.mirror:
            yield f"symmetry  the output is symmetric in {self.labels(step.mirror)}, so half is computed and mirrored"
        if step.check:
            yield "check     cells that are not finite are computed again as written"
        figures = [
            f"{format_count(estimate.nnz)} nonzeros (at most {format_count(estimate.nnz_bound)})",
            f"{format_count(estimate.flops)} flops",
        ]
        if timings:
            figures.append(format_seconds(estimate.seconds))
            if estimate.conversion_seconds:
                figures.append(f"{format_seconds(estimate.conversion_seconds)} to convert")
        yield "estimate  " + ", ".join(figures)

    def _input(self, access: Access) -> str:
        text = f"{self.names[access.tensor]} {describe(access.levels)}"
        if access.order:
            text += f"[{self.labels(access.order)}]"
        text += f" after {access.conversion}" if access.conversion else ""
        return text + {"drives": "", "unites": " in a union", "probes": " by lookup"}[access.role]

    def _sharing(self) -> list[list[str]]:
        """For each step, the lines that say what it has to do with others."""
        schedule, flow = self._schedule, Dataflow(self._schedule)
        lines: list[list[str]] = [[] for _ in schedule.steps]
        repeated = repeats(
            schedule, [n for n in range(len(lines)) if all(n not in p.steps for p in schedule.partitions)]
        )
        for partition in schedule.partitions:
            shared = []
            held = "row" if schedule.steps[partition.steps[0]].sparse_part else "tile"
            if fused := fusion_of(schedule, flow, partition.steps):
                shared.append(
                    f"fused     steps {_listed(partition.steps)} are one kernel, which holds one {held} at a time"
                )
            if not fused or any(cut.parts > 1 for cut in partition.cuts):
                shared.append(self._slices(partition) + ", if that is not compiled" * bool(fused))
            repeated |= repeats(schedule, partition.steps, [] if fused else [cut.along for cut in partition.cuts])
            for number in partition.steps:
                lines[number] += shared
        for number, earlier in repeated.items():
            lines[number].insert(0, f"repeats   step {earlier}, whose output it takes")
        return lines

    def _slices(self, partition: Partition) -> str:
        grid = " by ".join(f"{parts} along {self._schedule.labels[index]}" for index, parts in partition.cuts)
        each = f", {format_bytes(partition.bytes)} each" if partition.bytes else ""
        return f"slices    {grid} (steps {_listed(partition.steps)}){each}"

    def _guard(self, guard: Guard) -> str:
        names = ", ".join(self.names[tensor] for tensor in guard.tensors)
        verb = "are" if len(guard.tensors) > 1 else "is"
        return f"{names} {verb} {'one tensor' if guard.kind == 'same' else guard.kind}"

    def _other_results(self) -> Iterable[str]:
        """Those that are a step's output under another name."""
        schedule = self._schedule
        for name, result in zip(schedule.program.results if schedule.program else (), schedule.results, strict=False):
            if name != self.names[result.tensor]:
                made = f"{self.names[result.tensor]}[{self.labels(schedule.step_of(result).output)}]"
                yield f"{name}[{self.labels(schedule.indices_of(result))}] = {made}"


def _names(schedule: Schedule) -> list[str]:
    program = schedule.program
    assert program is not None
    results = {result.tensor: name for name, result in zip(program.results[::-1], schedule.results[::-1], strict=True)}
    spare = (name for n in itertools.count() if (name := f"t{n}") not in (*program.operands, *program.results))
    first = len(program.operands)
    return [*program.operands, *(results.get(first + n) or next(spare) for n in range(len(schedule.steps)))]


def _visited(step: Step, factors: Sequence[str]) -> list[str]:
    """The cells that a nest visits, unless that is all of them."""
    driving, united = (
        [f"stored({text})" for text, a in zip(factors, step.inputs, strict=True) if a.levels.depth and a.role == role]
        for role in ("drives", "unites")
    )
    return [" and ".join(driving + [" or ".join(united)] * bool(united))] if driving or united else []


def _listed(steps: Sequence[int]) -> str:
    return ", ".join(map(str, steps)) if len(steps) <= 8 else f"{steps[0]} and {len(steps) - 1} more, to {steps[-1]}"


def format_count(count: float) -> str:
    return f"{round(count):,}" if count < 1e10 else f"{count:.2e}"


def format_seconds(seconds: float) -> str:
    for scale, unit in ((1e6, "us"), (1e3, "ms")):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"
