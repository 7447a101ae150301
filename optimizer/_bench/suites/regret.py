"""The chosen plan's time against the fastest alternative's, and predicted times against measured ones."""

from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

from optimizer._api.plan import Plan
from optimizer._bench.alternatives import alternatives
from optimizer._bench.fingerprint import fingerprint
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.timing import ROUNDS, in_turns, once, warm

# An alternative is not run if it is predicted to be this much slower than the chosen plan.
_HOPELESS = 30
_LONG_STEP_SECONDS = 1e-3
_WORST = 15


def measure(run: Run) -> None:
    rows, plans, steps = [], [], []
    for _, name, (row, timed, profiled) in run.each_query(_race, run.config.timing_seconds):
        rows.append({"query": name} | row)
        plans += [{"query": name} | plan for plan in timed]
        steps += [{"query": name} | step for step in profiled]
    run.report.failures += [f"{p['query']}: {p['plan']} and cost differ" for p in plans if p.get("agrees") is False]
    if not rows:
        return
    steps.sort(key=lambda step: -max(step["predicted/measured"], 1 / step["predicted/measured"]))
    run.report.tables = {"Regret": rows, f"Worst predictions of {len(steps)} steps over 1 ms": steps[:_WORST]}
    run.report.details = {"Plans": plans, "Steps": steps}
    run.figure("regret, geometric mean", geometric_mean(row["regret"] for row in rows))
    run.figure("regret, worst", max(row["regret"] for row in rows))
    if steps:
        close = sum(0.5 <= step["predicted/measured"] <= 2 for step in steps)
        run.figure("share of steps predicted within 2x", close / len(steps), higher=True)
    if gains := [row["default/cost"] for row in rows if isinstance(row["default/cost"], float)]:
        run.figure("cost against default where timed, geometric mean", geometric_mean(gains), higher=True)
        run.figure("cost against default, worst", min(gains), higher=True)


def _race(einsum: Einsum, options: dict[str, Any], budget: float) -> tuple[Row, list[Row], list[Row]]:
    tensors = einsum.tensors()
    found = alternatives(einsum.subscripts, tensors, options | {"backend": "compiled"})
    calls = [partial(alternative.plan, *tensors) for alternative in found]
    times: dict[int, float] = {}
    rows: list[Row] = []
    for number, (names, plan, predicted) in enumerate(found):
        outline = "; ".join(f"{step.formula} [{''.join(step.loops)}, {step.format}]" for step in plan.steps)
        rows.append({"plan": ", ".join(names), "steps": outline, "predicted ms": 1e3 * predicted})
        if number and predicted >= _HOPELESS * found[0].seconds:
            continue
        profile = plan.analyze(*tensors)
        result, first = fingerprint(profile.result), profile.phases["execution"]
        del profile
        if not number:
            expected = result
        rows[-1]["agrees"] = result.agrees(expected)
        # A plan that is far behind needs no precise time.
        if number and first > max(4 * times[0], budget):
            times[number] = first
        else:
            times[number] = once(calls[number])
            if not number or times[number] < 2 * times[0]:
                times[number] = warm(calls[number], budget)

    # The least of many noisy times is too low, so the apparent winner meets the chosen plan again, in turns.
    default = next((n for n, alternative in enumerate(found) if "default" in alternative.names), None)
    close = {n for n in times if n == default and times[n] < 2 * times[0]}
    finalists = sorted({0, min(times, key=times.__getitem__), *close})
    if len(finalists) > 1:
        times.update(zip(finalists, in_turns([calls[n] for n in finalists], ROUNDS * budget), strict=True))
    best = min(finalists, key=times.__getitem__)
    for number, seconds in times.items():
        rows[number]["ms"] = 1e3 * seconds
    summary = {
        "timed": f"{len(times)}/{len(found)}",
        "predicted ms": 1e3 * found[0].plan.seconds,
        "chosen ms": 1e3 * times[0],
        "fastest ms": 1e3 * times[best],
        "regret": times[0] / times[best],
        "fastest": found[best].names[0][:40],
        "default/cost": times[default] / times[0] if default in times else "not run",
    }
    return summary, rows, _long_steps(found[0].plan, tensors)


def _long_steps(plan: Plan, tensors: Sequence[Any]) -> list[Row]:
    """Each step's median time against its prediction."""
    runs = [plan.analyze(*tensors).steps for _ in range(ROUNDS)]
    steps = []
    for planned, *repeats in zip(plan.steps, *runs, strict=True):
        step = sorted(repeats, key=lambda repeat: repeat.seconds)[ROUNDS // 2]
        if step.seconds > _LONG_STEP_SECONDS and step.executor != "reused":
            ratio = max(step.estimated_seconds, 1e-9) / step.seconds
            where = {"step": step.formula[:60], "loops": "".join(planned.loops), "format": planned.format}
            steps.append(where | {"flops": float(step.flops), "ms": 1e3 * step.seconds, "predicted/measured": ratio})
    return steps
