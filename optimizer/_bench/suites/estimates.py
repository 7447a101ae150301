"""How far each estimator is from the counted sizes and flops."""

from functools import cache
from typing import Any

import numpy as np

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum

_FROM_JSON = "sketch from JSON"
_ESTIMATORS = ("uniform", "chain", "norms", "sketch", _FROM_JSON, "auto")
_WORST = 12


def measure(run: Run) -> None:
    rows, queries, violations = [], 0, 0
    for _, name, (found, broken) in run.each_query(_estimate):
        rows += [{"query": name} | row for row in found]
        run.report.failures += [f"{name}: {text}" for text in broken]
        queries, violations = queries + 1, violations + len(broken)
    if not rows:
        return
    run.report.details["Estimates"] = rows
    summary = run.report.tables[f"Q-error over {queries} queries"] = []
    for estimator in _ESTIMATORS:
        own = sorted((row for row in rows if row["estimator"] == estimator), key=lambda row: -row["q-error"])
        for kind in ("all", "size", "flops"):
            if errors := [row["q-error"] for row in own if kind in ("all", row["of"])]:
                median, tail, worst = map(float, np.percentile(errors, (50, 95, 100)))
                spread = {"median": median, "95th": tail, "worst": worst}
                summary.append({"estimator": estimator, "of": kind, "count": len(errors)} | spread)
                if kind == "all":
                    run.figure(f"{estimator}, median q-error", median)
                    run.figure(f"{estimator}, 95th percentile", tail)
        if estimator in ("sketch", _FROM_JSON):
            run.report.tables[f"Worst of {estimator}"] = own[:_WORST]
    run.figure("bounds below the truth", violations)


@cache
def sent_statistics(tensor: optimizer.Tensor) -> optimizer.TensorStats:
    return optimizer.TensorStats.from_json(optimizer.stats(tensor).to_json())


def _estimate(einsum: Einsum, options: dict[str, Any]) -> tuple[list[Row], list[str]]:
    """Every estimator follows the path that `cost` takes, so all of them estimate the same intermediates."""
    tensors = einsum.tensors()
    path = optimizer.plan(einsum.subscripts, *tensors, **options).path
    rows, broken = [], []
    for estimator in _ESTIMATORS:
        operands = map(sent_statistics, tensors) if estimator == _FROM_JSON else tensors
        chosen = options | {"estimator": estimator.split()[0], "optimize": path, "cache": False}
        plan = optimizer.plan(einsum.subscripts, *operands, **chosen)
        profile = plan.analyze(*tensors, backend="compiled", cache=True)
        for step, ran in zip(plan.steps, profile.steps, strict=True):
            if ran.nnz > step.nnz_bound:
                broken.append(f"{estimator} bounds {step.formula} by {step.nnz_bound:g}, but it has {ran.nnz} nonzeros")
            pairs = {"flops": (step.flops, ran.flops)} | ({"size": (step.nnz, ran.nnz)} if step.output else {})
            for kind, (estimate, actual) in pairs.items() if ran.executor != "reused" else ():
                low, high = sorted((max(estimate, 1.0), max(actual, 1.0)))
                where = {"estimator": estimator, "step": step.formula[:60], "loops": "".join(step.loops), "of": kind}
                rows.append(where | {"estimate": float(estimate), "actual": float(actual), "q-error": high / low})
    return rows, broken
