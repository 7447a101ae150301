"""The multiply-adds of plans for dense networks, against cotengra's."""

import math
from statistics import geometric_mean
from time import perf_counter

import optimizer
from optimizer._bench.datasets import read_network, spell_network
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._errors import OptionError

_TRIALS = 128


def measure(run: Run) -> None:
    rows = run.report.tables["Networks (log10 of the multiply-adds)"] = []
    with run.worker() as worker:
        for case in run.cases():
            if case.network is None:
                raise OptionError(f"case {case.name!r} needs a network")
            path = run.store.locate(case.network)
            run.report.synthetic |= path is None
            network = read_network(path) if path else random_network(case.network.operands)
            if row := run.attempt(worker, case, _plan, *network):
                rows.append({"network": case.name} | row)
    if rows:
        run.figure("multiply-adds over cotengra's, geometric mean", geometric_mean(row["ratio"] for row in rows))
        run.figure("longest planning", max(row["planning s"] for row in rows), unit="s")


def random_network(operands: int) -> tuple[str, list[tuple[int, ...]]]:
    from cotengra.utils import rand_equation

    inputs, output, _, sizes = rand_equation(operands, 3, d_min=2, d_max=3, seed=operands)
    return spell_network(inputs, output, {index: int(size) for index, size in sizes.items()})


def _plan(subscripts: str, shapes: list[tuple[int, ...]]) -> Row:
    import cotengra

    left, output = subscripts.split("->")
    inputs = [tuple(term) for term in left.split(",")]
    sizes = {x: size for term, shape in zip(inputs, shapes, strict=True) for x, size in zip(term, shape, strict=True)}
    started = perf_counter()
    search = cotengra.RandomGreedyOptimizer(max_repeats=_TRIALS, seed=0, parallel=False)
    theirs = search.search(inputs, tuple(output), sizes).subtree_reconfigure(minimize="flops", seed=0).total_flops()
    middle = perf_counter()
    ours = optimizer.plan(subscripts, *map(optimizer.TensorStats, shapes), cache=False).flops / 2
    seconds = {"planning s": perf_counter() - middle, "cotengra s": middle - started}
    counts = {"einplan": math.log10(ours), "cotengra": math.log10(theirs)}
    return {"operands": len(shapes)} | {k: f"{v:.2f}" for k, v in counts.items()} | {"ratio": ours / theirs} | seconds
