"""The multiply-adds of plans for dense networks, against cotengra's."""

import itertools
import math
import random
from collections.abc import Iterator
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
    planning: dict[str, list[float]] = {}
    with run.worker() as worker:
        for case in run.cases():
            if case.network is None:
                raise OptionError(f"case {case.name!r} needs a network")
            path = run.store.locate(case.network)
            if circuit := "qubits" in case.sizes:
                network = random_circuit(case.network.operands, case.sizes["qubits"], case.sizes.get("columns"))
            else:
                run.report.synthetic |= path is None
                network = read_network(path) if path else random_network(case.network.operands)
            if row := run.attempt(worker, case, _plan, *network):
                rows.append({"network": case.name} | row)
                planning.setdefault("longest planning" + " of a deep circuit" * circuit, []).append(row["planning s"])
    if rows:
        run.figure("multiply-adds over cotengra's, geometric mean", geometric_mean(row["ratio"] for row in rows))
        run.figure("multiply-adds over cotengra's, worst", max(row["ratio"] for row in rows))
    for name, seconds in planning.items():
        run.figure(name, max(seconds), unit="s")


def random_network(operands: int) -> tuple[str, list[tuple[int, ...]]]:
    from cotengra.utils import rand_equation

    inputs, output, _, sizes = rand_equation(operands, 3, d_min=2, d_max=3, seed=operands)
    return spell_network(inputs, output, {index: int(size) for index, size in sizes.items()})


def random_circuit(operands: int, qubits: int, columns: int | None) -> tuple[str, list[tuple[int, ...]]]:
    """One amplitude of a circuit: a vector on each qubit at either end, and layers of gates between them.

    Two-qubit gates form a brickwork on a grid of so many columns, or else join random pairs. A quarter of their inputs
    pass a one-qubit gate first.
    """
    if qubits < 2:
        raise OptionError("a circuit needs at least 2 qubits")
    draws, fresh = random.Random(operands), itertools.count(qubits)

    def gates() -> Iterator[tuple[int, ...]]:
        for layer in itertools.count():
            if columns is None:
                shuffled = draws.sample(range(qubits), qubits)
                pairs = list(zip(shuffled[::2], shuffled[1::2], strict=False))
            elif layer % 4 < 2:
                pairs = [(q, q + 1) for q in range(qubits - 1) if q % columns % 2 == layer % 2 and (q + 1) % columns]
            else:
                pairs = [(q, q + columns) for q in range(qubits - columns) if q // columns % 2 == layer % 2]
            for pair in pairs:
                yield from [(qubit,) for qubit in pair if draws.random() < 0.25]
                yield pair

    wires = list(range(qubits))
    inputs = [[wire] for wire in wires]
    for gate in itertools.islice(gates(), max(operands - 2 * qubits, 0)):
        entering = [wires[qubit] for qubit in gate]
        for qubit in gate:
            wires[qubit] = next(fresh)
        inputs.append(entering + [wires[qubit] for qubit in gate])
    inputs += [[wire] for wire in wires]
    return spell_network([list(map(str, term)) for term in inputs], [], dict.fromkeys(map(str, range(next(fresh))), 2))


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
