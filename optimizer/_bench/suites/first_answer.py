"""The time to a first answer in a new process, against each peer's own."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from optimizer._bench.config import Case
from optimizer._bench.fingerprint import Fingerprint
from optimizer._bench.peers import PEERS
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.starts import CALLS, EMPTY, FILLED, Sample, starts_of
from optimizer._bench.worker import Stopped
from optimizer._errors import OptionError

_OURS = {EMPTY: "empty cache", FILLED: "filled cache"}
# A peer gets no more processes once its best time is this many times another's worst: after one, and after more.
_FAR_BEHIND = 3.0, 1.5


@dataclass(slots=True)
class _Entrant:
    samples: list[Sample] = field(default_factory=list)
    compared: bool = False  # with another contender
    differs_from: str = ""
    note: str = ""  # why it dropped out

    @property
    def counts(self) -> bool:
        return bool(self.samples) and not self.note and not self.differs_from

    @property
    def interrupted(self) -> set[int]:
        """The numbers of the calls that any process had to interrupt."""
        return {number for number, answer in self.answers() if answer is None}

    def answers(self) -> Iterator[tuple[int, Fingerprint | None]]:
        """Each with the number of its call in a pass."""
        return (pair for sample in self.samples for answers in sample.answers for pair in enumerate(answers))

    def milliseconds(self, number: int = 0, without: set[int] | None = None) -> list[float]:
        """Of that pass in each process, less some of its calls."""
        passes = (sample.seconds[number] for sample in self.samples)
        return [1e3 * sum(time for call, time in enumerate(times) if call not in (without or ())) for times in passes]


def measure(run: Run) -> None:
    if unknown := {peer for case in run.config.case for peer in case.peers or ()} - PEERS.keys():
        raise OptionError(f"there is no peer {min(unknown)!r}; there are {', '.join(PEERS)}")
    if unknown := set(run.contenders) - {*_OURS, *PEERS, "python", "peers"}:
        raise OptionError(f"there is no contender {min(unknown)!r}; there are {', '.join([*_OURS, *PEERS, 'python'])}")
    run.report.tables = {"Contenders": [], "Summary: the fastest peer's time over ours": []}
    details, summary = run.report.tables.values()
    ratios: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for case in run.cases():
        with tempfile.TemporaryDirectory(prefix="einplan-case-") as scratch:
            entrants = _take_turns(run, case, Path(scratch))
        run.report.failures += [f"{case.name}: {failure}" for failure in _failures(entrants)]
        details += [{"case": case.name, "contender": name} | _times(entrant) for name, entrant in entrants.items()]
        summary.append(row := _summarise(case, entrants))
        for state in filter(lambda state: row.get(f"ratio, {state}"), _OURS.values()):
            ratio, bound = row[f"ratio, {state}"], "interrupted" in row
            if case.target:
                run.figure(f"{case.name}, {state}", ratio, higher=True, bound=bound, target=case.target)
            else:
                ratios[f"{case.group or 'all'}, {state}"].append((ratio, bound))
    for label, found in ratios.items():
        values, bounds = zip(*found, strict=True)
        run.figure(f"{label}, geometric mean", geometric_mean(values), higher=True, bound=any(bounds))
        run.figure(f"{label}, worst", min(values), higher=True, bound=min(found)[1])
    run.figure("cases with no ratio", sum(not any(row.get(f"ratio, {s}") for s in _OURS.values()) for row in summary))


def _take_turns(run: Run, case: Case, scratch: Path) -> dict[str, _Entrant]:
    """Every process has a cache folder of its own, so that none gains from one that was timed before it."""
    starts, fill = starts_of(run, case, scratch)
    wanted = {*run.contenders, *(starts.keys() - _OURS.keys() if "peers" in run.contenders else ())}
    entrants = {name: _Entrant() for name in starts if not wanted or name in wanted}
    for name in entrants.keys() & PEERS.keys():
        entrants[name].note = "" if PEERS[name].installed else "not installed"
    filled = Path(tempfile.mkdtemp(dir=scratch))
    if fill and FILLED in entrants:
        try:
            fill(filled)
        except Stopped as stop:
            entrants[FILLED].note = f"while filling the cache: {stop}"
    for number in range(run.config.processes):
        for name in reversed(entrants) if number % 2 else entrants:
            if not entrants[name].note and not _is_far_behind(name, entrants):
                run.announce(f"{case.name}: {name}, process {number + 1}")
                cache = Path(tempfile.mkdtemp(dir=scratch))
                if name == FILLED:
                    shutil.copytree(filled, cache, dirs_exist_ok=True)
                try:
                    entrants[name].samples.append(starts[name](cache))
                except Stopped as stop:
                    entrants[name].note = str(stop)
                _check(entrants)
    return entrants


def _peers(entrants: dict[str, _Entrant]) -> dict[str, _Entrant]:
    return {name: entrant for name, entrant in entrants.items() if name not in _OURS and entrant.counts}


def _is_far_behind(name: str, entrants: dict[str, _Entrant]) -> bool:
    times = {peer: entrant.milliseconds() for peer, entrant in _peers(entrants).items()}
    return name in times and min(times[name]) > _FAR_BEHIND[len(times[name]) > 1] * min(map(max, times.values()))


def _check(entrants: dict[str, _Entrant]) -> None:
    """Every answer is compared with the first one given to its einsum, and the peers are listed first."""
    expected: dict[int, tuple[str, Fingerprint]] = {}
    for name, entrant in entrants.items():
        for number, answer in entrant.answers():
            if answer is not None and not entrant.differs_from:
                source, standard = expected.setdefault(number, (name, answer))
                entrant.compared |= source != name
                entrant.differs_from = "" if answer.agrees(standard) else source


def _failures(entrants: dict[str, _Entrant]) -> Iterator[str]:
    for name, entrant in entrants.items():
        if entrant.differs_from:
            yield f"the answer of {name} differs from that of {entrant.differs_from}"
        if entrant.note and name in _OURS:
            yield f"{name}: {entrant.note}"


def _times(entrant: _Entrant) -> Row:
    later = f"slowest of 2 to {CALLS}"
    row: Row = dict.fromkeys(("first ms", "least", "most", "second ms", "third ms", later))
    if first := entrant.milliseconds():
        row |= {"first ms": median(first), "least": min(first), "most": max(first)}
        repeats = [entrant.milliseconds(number) for number in range(1, len(entrant.samples[0].seconds))]
        row.update(zip(("second ms", "third ms"), map(median, repeats), strict=False))
        if len(repeats) == CALLS - 1:
            row[later] = median(map(max, *repeats))
    agrees = False if entrant.differs_from else entrant.compared or None
    return row | {"processes": len(first), "agrees": agrees, "note": entrant.note[:60]}


def _summarise(case: Case, entrants: dict[str, _Entrant]) -> Row:
    """A wrong answer gets no ratio, and sets no time to beat."""
    row: Row = {"case": case.name, "group": case.group}
    times = {name: median(entrant.milliseconds()) for name, entrant in entrants.items() if entrant.counts}
    fastest = min(_peers(entrants), key=times.__getitem__, default=None)
    row |= {"fastest peer": fastest, "peer ms": fastest and times[fastest]}
    for name, state in _OURS.items():
        if name in times:
            row |= {f"ms, {state}": times[name], f"ratio, {state}": fastest and times[fastest] / times[name]}
    if fastest and (interrupted := entrants[fastest].interrupted):
        row["interrupted"] = f"{len(interrupted)} of {len(entrants[fastest].samples[0].seconds[0])}"
        if EMPTY in times and (ours := median(entrants[EMPTY].milliseconds(without=interrupted))):
            row["ratio on the rest"] = median(entrants[fastest].milliseconds(without=interrupted)) / ours
    return row
