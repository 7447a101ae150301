"""What all the marginals of a graphical model cost, against its sum."""

from time import perf_counter

import numpy as np

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum


def measure(run: Run) -> None:
    rows = [{"model": name} | row for _, name, row in run.each_query(_marginals)]
    run.report.tables["The gradient for every factor"] = rows
    run.report.failures += [f"{row['model']}: a marginal does not sum to 1" for row in rows if not row["error"] < 1e-9]
    if rows:
        run.figure("flops over the sum's, worst", max(row["flops over the sum's"] for row in rows))


def _marginals(einsum: Einsum, options: dict[str, str]) -> Row:
    semiring = options.get("semiring", "plus_times")
    with np.errstate(divide="ignore"):
        tables = [np.log(table) if semiring == "log" else table for table in einsum.arrays()]
    factors = list(map(optimizer.lazy, tables))
    total = optimizer.einsum(einsum.subscripts, *factors, semiring=semiring)
    alone, started = optimizer.plan(total), perf_counter()
    plan, planned = optimizer.plan([total, *optimizer.grad(total, factors)]), perf_counter()
    value, *gradients = plan()
    seconds = {"planning s": planned - started, "first run s": perf_counter() - planned}
    if semiring != "log":
        gradients = [gradient * table / value for gradient, table in zip(gradients, tables, strict=True)]
    error = float(np.max([abs(marginal.sum() - 1) for marginal in gradients]))
    counts = {"factors": len(tables), "flops of the sum": alone.flops, "flops over the sum's": plan.flops / alone.flops}
    return {"semiring": semiring, "value": f"{value:.8g}"} | counts | seconds | {"error": error}
