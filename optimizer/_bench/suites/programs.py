"""Programs against peers written by hand, and programs under a memory limit."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from optimizer._bench.calls import Held
from optimizer._bench.config import Case, Program
from optimizer._bench.interpreter import Interpreter, Recipe
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.worker import Stopped
from optimizer._errors import MissingFileError, OptionError

_OURS: dict[str, Held] = {"cost": "raw", "cost-tensors": "all"}
# The two ratios against the peers, by the word that the report has for each.
_KINDS = ("repeated", "first call")


@dataclass(frozen=True, slots=True)
class _Job:
    case: Case
    program: Program
    operands: tuple[Any, ...]

    def ours(self, held: Held = "raw", compiler_loaded: bool = False, **options: Any) -> Recipe:
        source = self.program.folder / "programs.py", self.program.name
        return Recipe("program", (*source, self.operands, held, self.case.options | options, compiler_loaded))

    def peer(self, name: str) -> Recipe:
        function = f"{self.program.name}_{name.replace('-', '_')}"
        return Recipe("peer", (self.program.folder / "peers.py", function, self.operands, _package_of(name)))

    def agrees(self, found: np.ndarray, expected: np.ndarray) -> bool:
        """Cell by cell. The tolerance is a share of the cell's magnitude plus the mean one, since a cell may cancel."""
        share = self.program.tolerance
        slack = share * float(np.abs(expected).mean())
        return found.shape == expected.shape and np.allclose(found, expected, share, slack)


@dataclass(slots=True)
class _Entrant:
    recipe: Recipe
    first: list[float] = field(default_factory=list)  # seconds, from each new process
    repeated: list[float] = field(default_factory=list)  # seconds, from each round
    growth_bytes: int | None = None
    agrees: bool | None = None
    note: str = ""  # why it dropped out

    @property
    def counts(self) -> bool:
        return not self.note and self.agrees is not False

    def milliseconds(self, kind: str) -> float | None:
        times = self.repeated if kind == "repeated" else self.first
        return 1e3 * median(times) if times else None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self.note = str(stop)


def measure(run: Run) -> None:
    known = {*_OURS, "peers", *(peer for case in run.config.case for peer in case.peers or ())}
    if unknown := set(run.contenders) - known:
        raise OptionError(f"there is no contender {min(unknown)!r}; there are {', '.join(sorted(known))}")
    run.report.tables = {"Contenders": [], "Summary: raw arrays on both sides": []}
    details, summary = run.report.tables.values()
    for job in _jobs(run):
        entrants = {name: _Entrant(job.peer(name)) for name in job.case.peers or ()}
        entrants |= {name: _Entrant(job.ours(held)) for name, held in _OURS.items()}
        if wanted := set(run.contenders):
            wanted.update(job.case.peers or () if "peers" in wanted else ())
            entrants = {name: entrant for name, entrant in entrants.items() if name in wanted}
        for name in entrants.keys() - _OURS.keys():
            entrants[name].note = "" if find_spec(_package_of(name)) else "not installed"
        _time_repeats(run, job, entrants)
        _time_first_calls(run, job, entrants)
        _record_failures(run, job, entrants, ours=set(_OURS))
        details += [_contender_row(job, name, entrant) for name, entrant in entrants.items()]
        summary.append(_summarise(run, job, entrants))
    for kind in _KINDS:
        if ratios := [row[f"{kind} ratio"] for row in summary if row[f"{kind} ratio"]]:
            run.figure(f"{kind}, geometric mean", geometric_mean(ratios), higher=True)
            run.figure(f"{kind}, worst", min(ratios), higher=True)
    run.figure("programs with no ratio", sum(not row["repeated ratio"] for row in summary))


def measure_memory(run: Run) -> None:
    if sys.platform != "linux":
        raise OptionError("the suite `program-memory` needs Linux, which alone can reset a process's peak memory")
    rows = run.report.tables["Programs under a memory limit"] = [_under_limit(run, job) for job in _jobs(run)]
    for column, name in (("growth/limit", "growth over the limit"), ("time/unlimited", "time over unlimited")):
        if ratios := [row[column] for row in rows if row.get(column) is not None]:
            run.figure(f"{name}, worst", max(ratios))
    run.figure("programs with no ratio", sum(not row.get("time/unlimited") for row in rows))


def _package_of(peer: str) -> str:
    return peer.partition("-")[0]


def _jobs(run: Run) -> Iterator[_Job]:
    for case in run.cases():
        if case.program is None or not case.peers:
            raise OptionError(f"case {case.name!r} needs a program and at least one peer")
        tensors = [_matrix(run, case, name) for name in case.operands]
        make = _function(case.program.folder / "operands.py", case.program.name)
        yield _Job(case, case.program, tuple(make(*tensors, **case.sizes)))


def _matrix(run: Run, case: Case, name: str) -> Any:
    order = len((name in run.config.tensors and run.config.tensors[name].shape) or "ij")
    (einsum,) = run.einsums(Case(name=case.name, einsum="ijklmn"[:order] + "->", operands=(name,)))
    return einsum.arrays()[0]


def _function(file: Path, name: str) -> Any:
    if not file.is_file():
        raise MissingFileError(f"{file} does not exist")
    if (function := runpy.run_path(str(file)).get(name)) is None:
        raise OptionError(f"{file} has no function {name!r}")
    return function


def _time_repeats(run: Run, job: _Job, entrants: dict[str, _Entrant], expected: np.ndarray | None = None) -> None:
    """One process each, in turns. Answers are checked before and after, since a later call may run other code.

    Unless an answer is `expected`, the first entrant to give one sets it.
    """
    standard: _Entrant | None = None
    with ExitStack() as stack:
        processes = {name: stack.enter_context(run.interpreter(job.case)) for name in entrants}

        def turns(activity: str) -> Iterator[tuple[_Entrant, Interpreter]]:
            for name, entrant in entrants.items():
                if entrant.note:
                    processes[name].close()
                else:
                    run.announce(f"{job.case.name}: {name}, {activity}")
                    yield entrant, processes[name]

        def check(entrant: _Entrant, found: np.ndarray) -> None:
            nonlocal expected, standard
            if expected is None:
                expected, standard = found, entrant
            elif entrant is not standard:
                entrant.agrees = entrant.agrees is not False and job.agrees(found, expected)

        for entrant, process in turns("first answer"):
            with entrant.attempt():
                process.prepare(entrant.recipe)
                check(entrant, process.answer())
                process.warm_up(run.config.warmup_seconds)
        for number in range(run.config.rounds):
            for entrant, process in turns(f"round {number + 1}"):
                with entrant.attempt():
                    entrant.repeated.append(process.warm(run.config.timing_seconds / run.config.rounds))
        for entrant, process in turns("last answer"):
            with entrant.attempt():
                check(entrant, process.answer())


def _time_first_calls(run: Run, job: _Job, entrants: dict[str, _Entrant]) -> None:
    for number in range(run.config.processes):
        for name, entrant in entrants.items():
            # A first call on `Tensor`s has had part of its work done beforehand, so no peer is like it.
            if not entrant.note and name != "cost-tensors":
                run.announce(f"{job.case.name}: {name}, first call {number + 1}")
                _call_afresh(run, job, entrant, entrant.recipe)


def _call_afresh(run: Run, job: _Job, entrant: _Entrant, recipe: Recipe) -> int | None:
    """Returns the growth of the resident set. The entrant keeps the greatest that it has had."""
    with entrant.attempt(), run.interpreter(job.case) as process:
        process.prepare(recipe)
        seconds, growth = process.once()
        entrant.first.append(seconds)
        if growth is not None:
            entrant.growth_bytes = max(growth, entrant.growth_bytes or 0)
        return growth
    return None


def _record_failures(run: Run, job: _Job, entrants: dict[str, _Entrant], ours: set[str]) -> None:
    for name, entrant in entrants.items():
        if entrant.agrees is False:
            run.report.failures.append(f"{job.case.name}: {name}: the answer differs")
        if entrant.note and name in ours:
            run.report.failures.append(f"{job.case.name}: {name}: {entrant.note}")


def _megabytes(count: float | None) -> float | None:
    return None if count is None else count / 1e6


def _contender_row(job: _Job, name: str, entrant: _Entrant) -> Row:
    row: Row = {"case": job.case.name, "contender": name}
    row |= {f"{kind} ms": entrant.milliseconds(kind) for kind in _KINDS}
    row["spread"] = max(entrant.repeated) / min(entrant.repeated) if len(entrant.repeated) > 1 else None
    return row | {"peak MB": _megabytes(entrant.growth_bytes), "agrees": entrant.agrees, "note": entrant.note}


def _summarise(run: Run, job: _Job, entrants: dict[str, _Entrant]) -> Row:
    """A wrong answer gets no ratio, and sets no time to beat."""
    row: Row = {"case": job.case.name}
    ours = entrants.get("cost")
    for kind in _KINDS:
        times = {name: time for name, e in entrants.items() if e.counts and (time := e.milliseconds(kind))}
        fastest = min(times.keys() - _OURS.keys(), key=times.__getitem__, default=None)
        row |= {f"{kind} ms": times.get("cost"), f"{kind}, fastest peer": fastest}
        row |= {f"{kind}, peer ms": fastest and times[fastest]}
        row[f"{kind} ratio"] = None
        if fastest and "cost" in times:
            row[f"{kind} ratio"] = ratio = times[fastest] / times["cost"]
            run.figure(f"{job.case.name}, {kind}", ratio, higher=True, target=job.case.target)
        for peer, target in job.case.peer_targets.items() if kind == "repeated" and "cost" in times else ():
            if peer in times:
                run.figure(f"{job.case.name}, against {peer}", times[peer] / times["cost"], higher=True, target=target)
    growths = [e.growth_bytes for name, e in entrants.items() if name not in _OURS and e.counts and e.growth_bytes]
    if growths and ours and ours.counts and (most := run.config.targets.get("memory")):
        # A peer's library is loaded before its call, so the compiler is too.
        loaded = _Entrant(job.ours(compiler_loaded=True))
        row["MB, compiler loaded"] = _megabytes(growth := _call_afresh(run, job, loaded, loaded.recipe))
        if growth is not None:
            run.figure(f"{job.case.name}, growth over the leanest peer's", growth / min(growths), target=most)
    notes = [f"{name} is not installed" for name, entrant in entrants.items() if entrant.note == "not installed"]
    if ours and not ours.counts:
        notes.insert(0, f"FAILED: {ours.note or 'the answer differs'}"[:80])
    return row | {"note": "; ".join(notes)}


def _under_limit(run: Run, job: _Job) -> Row:
    name, row = job.case.name, {"case": job.case.name}
    try:
        with run.interpreter(job.case) as process:
            process.prepare(job.peer((job.case.peers or ())[0]))
            expected = process.answer()
    except Stopped as stop:
        run.report.failures.append(f"{name}: the peer gave no answer: {stop}")
        return row | {"note": f"the peer: {stop}"}
    limit = expected.nbytes + round(1e6 * run.config.headroom_mb)
    limited, free = _Entrant(job.ours(memory_limit_bytes=limit)), _Entrant(job.ours())
    entrants = {"limited": limited, "unlimited": free}
    _time_repeats(run, job, entrants, expected)
    run.announce(f"{name}: growth in new processes")
    loaded = job.ours(compiler_loaded=True, memory_limit_bytes=limit)
    starts = {"growth MB": (limited, limited.recipe), "with the compiler loaded": (limited, loaded)}
    measured: Row = {"limit MB": limit / 1e6}
    for column, (entrant, recipe) in (starts | {"unlimited growth MB": (free, free.recipe)}).items():
        measured[column] = None if entrant.note else _megabytes(_call_afresh(run, job, entrant, recipe))
    _record_failures(run, job, entrants, ours=set(entrants))
    measured |= {"ms": limited.milliseconds("repeated"), "unlimited ms": free.milliseconds("repeated")}
    measured |= {"growth/limit": None, "time/unlimited": None}
    if limited.counts and limited.growth_bytes is not None:
        measured["growth/limit"] = limited.growth_bytes / limit
    if limited.counts and free.counts:
        measured["time/unlimited"] = median(limited.repeated) / median(free.repeated)
    notes = (f"{side}: {e.note or 'the answer differs'}"[:70] for side, e in entrants.items() if not e.counts)
    return row | measured | {"note": "; ".join(notes)}
