"""Plans as text."""

from collections.abc import Iterable, Sequence

from optimizer._formats.levels import describe
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import format_bytes
from optimizer._plan.powers import predicted_powers
from optimizer._plan.schedule import Access, Schedule, Step

_AGGREGATES = {"add": "sum", "minimum": "min", "maximum": "max", "logical_or": "any"}
_PRODUCTS = {"multiply": " * ", "add": " + ", "logical_and": " & "}


def explain(schedule: Schedule, timings: bool = True, notes: Sequence[Sequence[str]] = ()) -> str:
    """`notes` holds further lines for each step."""
    query = schedule.query
    totals = [f"{format_count(schedule.flops)} flops", f"peak {format_bytes(schedule.peak_bytes)}"]
    lines = [
        f"{query}  ({schedule.dtype}, {schedule.scheduler} scheduler, {schedule.estimator} estimator)",
        "predicted: " + ", ".join(totals + [format_seconds(schedule.seconds)] * timings),
    ]
    powers = predicted_powers(schedule)
    for number in range(len(schedule.steps)):
        lines += ["", f"step {number}: {formula(schedule, number)}"]
        details = [*step_details(schedule, number, powers, timings), *(notes[number] if notes else ())]
        lines += ["  " + line for line in details]
    if schedule.rejected and timings:
        lines += ["", "rejected:"]
        lines += [
            f"  {format_seconds(r.seconds):>9}  {format_count(r.flops):>9} flops  {r.summary}"
            for r in schedule.rejected
        ]
    return "\n".join(lines)


def tensor_name(schedule: Schedule, tensor: int) -> str:
    step = tensor - len(schedule.operands)
    if step < 0:
        return f"x{tensor}"
    return "out" if step == len(schedule.steps) - 1 else f"t{step}"


def formula(schedule: Schedule, number: int) -> str:
    step = schedule.steps[number]
    semiring = SEMIRINGS[schedule.semiring]
    factors = [f"{tensor_name(schedule, a.tensor)}[{_labels(schedule, a.axes)}]" for a in step.inputs]
    name = semiring.multiply.__name__
    product = _PRODUCTS[name].join(factors) if name in _PRODUCTS else f"{name}({', '.join(factors)})"
    if summed := [index for index in step.loops if index not in step.output]:
        name = semiring.add.__name__
        product = f"{_AGGREGATES.get(name, name)}[{_labels(schedule, summed)}] {product}"
    return f"{tensor_name(schedule, len(schedule.operands) + number)}[{_labels(schedule, step.output)}] = {product}"


def outline(schedule: Schedule) -> str:
    """The whole plan on one line."""
    return "; ".join(
        f"{formula(schedule, number)} ({_method(schedule, step)}, {describe(step.levels)})"
        for number, step in enumerate(schedule.steps)
    )


def _method(schedule: Schedule, step: Step) -> str:
    return step.kernel if step.kernel != "loops" else f"loops {_labels(schedule, step.loops) or 'none'}"


def step_details(
    schedule: Schedule, number: int, powers: Sequence[tuple[int, ...]], timings: bool, first: int = 0
) -> Iterable[str]:
    """`first` is the number that the schedule's first step is shown with."""
    step = schedule.steps[number]
    estimate = step.estimate
    yield f"kernel    {_method(schedule, step)}"
    yield "inputs    " + ", ".join(_input(schedule, access) for access in step.inputs)
    yield f"output    {describe(step.levels)}" + (f" by {step.assembly}" if step.assembly != "dense" else "")
    cuts = [slicing for slicing in schedule.slicings if number in slicing.steps]
    fused = next((steps for steps in powers if number in steps and all(cut.steps == steps for cut in cuts)), None)
    if fused:
        together = ", ".join(str(first + n) for n in fused)
        yield f"fused     steps {together} are one kernel, which holds one row at a time"
    if cuts:
        grid = " by ".join(f"{cut.parts} along {schedule.query.labels[cut.index]}" for cut in cuts)
        steps = [first + n for n in cuts[0].steps]
        together = (
            ", ".join(map(str, steps)) if len(steps) <= 8 else f"{steps[0]} and {len(steps) - 1} more, to {steps[-1]}"
        )
        yield f"slices    {grid} (steps {together})" + (
            f", {format_bytes(cuts[0].bytes)} each" if cuts[0].bytes else ""
        )
    figures = [
        f"{format_count(estimate.nnz)} nonzeros (at most {format_count(estimate.nnz_bound)})",
        f"{format_count(estimate.flops)} flops",
    ]
    if timings:
        figures.append(format_seconds(estimate.seconds))
        if estimate.conversion_seconds:
            figures.append(f"{format_seconds(estimate.conversion_seconds)} to convert")
    yield "estimate  " + ", ".join(figures)


def _input(schedule: Schedule, access: Access) -> str:
    text = f"{tensor_name(schedule, access.tensor)} {describe(access.levels)}"
    if access.order:
        text += f"[{_labels(schedule, access.order)}]"
    return f"{text} after {access.conversion}" if access.conversion else text


def _labels(schedule: Schedule, indices: Iterable[int]) -> str:
    return ",".join(schedule.query.labels[index] for index in indices)


def format_count(count: float) -> str:
    return f"{round(count):,}" if count < 1e10 else f"{count:.2e}"


def format_seconds(seconds: float) -> str:
    for scale, unit in ((1e6, "us"), (1e3, "ms")):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"
