"""One contender on one case. Everything here runs in the contender's own process, a stage at a time."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

import optimizer
from optimizer._bench import timing
from optimizer._bench.config import Case
from optimizer._bench.fingerprint import Fingerprint, fingerprint
from optimizer._bench.peers import PEERS
from optimizer._bench.peers.task import Prepared, Task
from optimizer._bench.store import Einsum
from optimizer._runtime.cluster.workers import connect, loopback_client
from optimizer._tensors.ingest import ingest

OURS: dict[str, dict[str, Any]] = {
    "cost": {},
    "default": {"scheduler": "default"},
    "greedy": {"scheduler": "greedy"},
    "reference": {"backend": "reference"},
}
_prepared: list[Prepared] = []
_open = ExitStack()


def _options(name: str, case: Case) -> dict[str, Any]:
    return {**case.options, **OURS[name]}  # type: ignore[dict-item]


def predict(name: str, case: Case, einsums: list[Einsum]) -> float:
    """From the raw arrays and with no cache, so that the first call still finds nothing done."""
    plans = [optimizer.plan(e.subscripts, *e.arrays(), cache=False, **_options(name, case)) for e in einsums]
    if name == "reference":
        return sum(step.estimate.reference_seconds for plan in plans for step in plan._schedule.steps)
    return sum(plan.seconds for plan in plans)


def prepare(name: str, case: Case, einsums: list[Einsum], cache: bool, cluster: str | None = None) -> bool:
    """Put the operands in the contender's format. False if it has no way to run the case."""
    if name in OURS:
        options = _options(name, case)
        if cluster or case.workers:
            options["client"] = _open.enter_context(connect(cluster) if cluster else loopback_client(case.workers or 1))
        options["cache"] = cache
        calls = [partial(optimizer.einsum, einsum.subscripts, *einsum.tensors(), **options) for einsum in einsums]
        _prepared[:] = map(Prepared, calls)
    elif case.options.get("semiring", "plus_times") == "plus_times":
        found = [PEERS[name].prepare(Task(einsum.subscripts, einsum.arrays(), case.peer_path)) for einsum in einsums]
        _prepared[:] = filter(None, found)
    return len(_prepared) == len(einsums)


def finish() -> None:
    _open.close()


def _call() -> Callable[[], Any]:
    calls = [prepared.call for prepared in _prepared]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def first() -> tuple[float, int, list[Fingerprint]]:
    """The seconds, the bytes by which the resident set rose at its highest, and the results."""
    with suppress(OSError):  # Linux alone can forget the peak that preparing the operands reached
        Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    started = perf_counter()
    results = [prepared.call() for prepared in _prepared]
    seconds, peak = perf_counter() - started, _peak_resident_bytes()
    exported = (prepared.export(result) for prepared, result in zip(_prepared, results, strict=True))
    return seconds, max(peak - before, 0), list(map(fingerprint, exported))


def _peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def settled(budget: float, warmup_seconds: float, first_seconds: float) -> float:
    return timing.settled(_call(), budget, warmup_seconds, first_seconds)


def warm(budget: float) -> float:
    return timing.warm(_call(), budget)


def results() -> list[Fingerprint]:
    return [fingerprint(prepared.export(prepared.call())) for prepared in _prepared]


def least_bytes(einsums: list[Einsum]) -> int:
    """What a call must read and write at the least: each operand and the result, once."""
    arrays = [array for einsum in einsums for array in einsum.arrays()] + [prepared.call() for prepared in _prepared]
    return sum([ingest(array, "an operand").storage.nbytes for array in {id(x): x for x in arrays}.values()])


def phases(name: str, case: Case, einsums: list[Einsum]) -> dict[str, float]:
    """Of a call on new `Tensor`s with no cache, which has every phase to go through."""
    total: Counter[str] = Counter()
    for einsum in einsums:
        tensors = Task(einsum.subscripts, einsum.arrays()).converted(optimizer.Tensor)
        profile = optimizer.analyze(einsum.subscripts, *tensors, cache=False, **_options(name, case))
        total.update({f"{phase} ms": 1e3 * seconds for phase, seconds in profile.phases.items()})
        total.update({"flops": float(profile.flops)})
    return dict(total)
