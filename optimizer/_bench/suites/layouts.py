"""One einsum with its matrices in every layout, against a peer and against converting first."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import optimizer
from optimizer._bench.fingerprint import Fingerprint, fingerprint
from optimizer._bench.peers import PEERS
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.suites.workloads import contend
from optimizer._bench.timing import in_turns, warm_up
from optimizer._errors import OptionError

_SPARSE = [f"{form} {index}" for form in ("csr", "csc", "coo") for index in ("int32", "int64")]
_MOST_OPERANDS = 4


def measure(run: Run) -> None:
    for case, name, einsum in run.queries():
        if len(einsum.operands) > _MOST_OPERANDS or any(len(operand.shape) != 2 for operand in einsum.operands):
            raise OptionError(f"case {case.name!r} must have at most {_MOST_OPERANDS} operands, all matrices")
        if not case.peers or len(case.peers) > 1 or case.peers[0] not in PEERS:
            raise OptionError(f"case {case.name!r} must name one peer of {', '.join(PEERS)}")
        peer = contend(run, case, [case.peers[0]], [einsum]).get(case.peers[0])
        run.announce(f"{name}: every layout")
        with run.worker() as worker:
            found = run.attempt(
                worker, case, _time, einsum, case.options, run.config.timing_seconds, run.config.warmup_seconds
            )
        if found is None:
            continue
        rows, results = found
        run.report.tables[name] = rows
        expected = peer.results[0] if peer and peer.results else results[0]
        for row, result in zip(rows, results, strict=True):
            row["agrees"] = result.agrees(expected)
            if not row["agrees"]:
                run.report.failures.append(f"{name}: the result differs with {row['layouts']}")
        if peer and peer.seconds:
            for row in rows:
                row[f"{case.peers[0]}/slower"] = 1e3 * peer.seconds / max(row["raw ms"], row["Tensor ms"])
            least = min(row[f"{case.peers[0]}/slower"] for row in rows)
            label = f"{name}, slowest layout against {case.peers[0]}"
            run.figure(label, least, higher=True, bound=peer.stopped, target=case.target)
        run.figure(f"{name}, worst layout over converting first", max(row["raw/converting"] for row in rows))


def every_layout(sparse: list[bool]) -> list[tuple[str, ...]]:
    """Each way to give every operand a layout, from whether each is sparse."""
    return list(itertools.product(*(_SPARSE if is_sparse else "CF" for is_sparse in sparse)))


def in_layouts(arrays: Sequence[Any], layouts: tuple[str, ...]) -> list[Any]:
    return list(map(_laid_out, arrays, layouts))


def _laid_out(array: Any, layout: str) -> Any:
    """The array itself, if it is laid out so already."""
    if not sp.issparse(array):
        return np.asfortranarray(array) if layout == "F" else np.ascontiguousarray(array)
    form, index = layout.split()
    array = array.asformat(form)
    if (array.row if form == "coo" else array.indices).dtype != index:
        array = array.copy()
        if form == "coo":
            array.coords = tuple(column.astype(index) for column in array.coords)
        else:
            array.indices, array.indptr = array.indices.astype(index), array.indptr.astype(index)
    return array


def _converting(call: Callable[..., Any], arrays: list[Any], layouts: tuple[str, ...]) -> Any:
    return call(*map(_laid_out, arrays, layouts))


def _time(
    einsum: Einsum, options: dict[str, Any], budget: float, warmup_seconds: float
) -> tuple[list[Row], list[Fingerprint]]:
    call = partial(optimizer.einsum, einsum.subscripts, **options)
    forms = [{n: _laid_out(a, n) for n in (_SPARSE if sp.issparse(a) else "CF")} for a in einsum.arrays()]
    inputs = {names: [form[n] for form, n in zip(forms, names, strict=True)] for names in itertools.product(*forms)}
    for arrays in inputs.values():
        warm_up(partial(call, *arrays), warmup_seconds)
    _, best = min(zip(in_turns([partial(call, *arrays) for arrays in inputs.values()], budget), inputs, strict=True))
    rows = []
    for names, arrays in inputs.items():
        tensors = map(optimizer.Tensor, arrays)
        ways = partial(call, *tensors), partial(call, *arrays), partial(_converting, call, arrays, best)
        warm_up(ways[0], warmup_seconds)
        held, raw, converting = in_turns(ways, budget)
        times = {"Tensor ms": 1e3 * held, "raw ms": 1e3 * raw, "converting ms": 1e3 * converting}
        rows.append({"layouts": ", ".join(names)} | times | {"raw/converting": raw / converting})
    return rows, [fingerprint(call(*arrays)) for arrays in inputs.values()]
