"""einplan against its own baselines and against the peers, each in a process of its own."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from optimizer._bench import trial
from optimizer._bench.bandwidth import bytes_a_second
from optimizer._bench.config import Case
from optimizer._bench.fingerprint import Fingerprint
from optimizer._bench.peers import PEERS
from optimizer._bench.report import Figure, Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum, origin_of
from optimizer._bench.timing import LONGEST_WARMUP_SECONDS, ROUNDS
from optimizer._bench.trial import OURS
from optimizer._bench.worker import Stopped, Worker
from optimizer._errors import OptionError

_PREPARING_SECONDS = 120.0
_COMPILING_SECONDS = 20.0
# A contender that takes longer than the first has only one round. A baseline that takes longer than the second is not
# run again for its phases.
_REPEATED_SECONDS, _QUICK_SECONDS = 1.0, 0.25
# A baseline is not started if it is predicted to take this many times its cap.
_FAR_OVER = 10


@dataclass(slots=True)
class Outcome:
    """With `stopped`, `seconds` is the cap that was passed, or None."""

    seconds: float | None = None
    spread: float | None = None  # its slowest round over its quickest
    first: float | None = None
    peak_bytes: int | None = None
    least_bytes: int | None = None
    results: list[Fingerprint] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    stopped: bool = False
    wrong: bool = False
    note: str = ""
    waiting: Worker | None = None  # its process, if it is to be timed again


def measure(run: Run) -> None:
    named = {*run.contenders, *(peer for case in run.config.case for peer in (*(case.peers or ()), *case.peer_targets))}
    if unknown := named - {*OURS, *PEERS, "peers"}:
        raise OptionError(f"there is no contender {min(unknown)!r}; there are {', '.join([*OURS, *PEERS])}")
    run.report.tables = {"Contenders": [], "Phases of an uncached call": [], "Summary": []}
    gains: list[tuple[float, bool]] = []
    for case in run.cases():
        einsums = run.einsums(case)
        outcomes = contend(run, case, _contenders(run, case), einsums)
        _tabulate(run, case, outcomes)
        if gain := _summarise(run, case, einsums, outcomes):
            gains.append(gain)
    if gains:
        mean, bound = geometric_mean(gain for gain, _ in gains), any(bound for _, bound in gains)
        run.figure("cost against default, geometric mean", mean, higher=True, bound=bound)
    ratios = [row.get("default/cost") for row in run.report.tables["Summary"]]
    if measured := [ratio for ratio in ratios if isinstance(ratio, float)]:
        run.figure("cost against default, worst", min(measured), higher=True)


def _contenders(run: Run, case: Case) -> list[str]:
    peers = [name for name, peer in PEERS.items() if peer.by_default] if case.peers is None else list(case.peers)
    wanted = {*run.contenders, *(peers if "peers" in run.contenders else ())}
    return [name for name in ("cost", *case.baselines, *peers) if not run.contenders or name in wanted]


def contend(run: Run, case: Case, names: list[str], einsums: list[Einsum]) -> dict[str, Outcome]:
    """Quick contenders are timed in turns. A peer that the case does not name, and cannot run it, is left out."""
    with ExitStack() as workers:
        outcomes = {name: found for name in names if (found := _enter(run, case, name, einsums, workers))}
        rounds = {name: [outcome.seconds or 0.0] for name, outcome in outcomes.items() if outcome.waiting}
        for name in [*rounds] * (ROUNDS - 1):
            outcome = outcomes[name]
            if outcome.waiting and not outcome.note:
                run.announce(f"{case.name}: {name}")
                try:
                    rounds[name].append(outcome.waiting.call(run.cap(case), trial.warm, _round_seconds(run)))
                except Stopped as stop:
                    outcome.note = f"while repeating: {stop}"
                outcome.seconds, outcome.spread = median(rounds[name]), max(rounds[name]) / min(rounds[name])
    return outcomes


def _round_seconds(run: Run) -> float:
    return run.config.timing_seconds / ROUNDS


def _enter(run: Run, case: Case, name: str, einsums: list[Einsum], workers: ExitStack) -> Outcome | None:
    """A contender's first call and first round. A process that has more rounds to come is left in `workers`."""
    if name in PEERS and not PEERS[name].installed:
        return Outcome(note="not installed") if case.peers else None
    run.announce(f"{case.name}: {name}")
    outcome = Outcome()
    with ExitStack() as own:
        worker = own.enter_context(run.worker())
        try:
            if not worker.call(_PREPARING_SECONDS, trial.prepare, name, case, einsums, run.cache, run.cluster):
                return Outcome(note="has no way to write it") if case.peers else None
        except Stopped as stop:
            outcome.stopped, outcome.note = True, f"while preparing: {stop}"
        else:
            try:
                _time(run, case, name, einsums, worker, outcome)
            except Stopped as stop:
                outcome.note = str(stop)
                if outcome.seconds is None:
                    outcome.seconds, outcome.stopped = stop.seconds, True
                if stop.capped and name != "cost":
                    return outcome
            else:
                alone = case.workers or run.cluster  # an idle cluster is not quiet
                if name != "reference" and not alone and (outcome.seconds or 0.0) < _REPEATED_SECONDS:
                    outcome.waiting = worker
                    workers.push(own.pop_all())
    if name in OURS and outcome.stopped:
        run.report.failures.append(f"{case.name}: {name}: {outcome.note}")
    return outcome


def _time(run: Run, case: Case, name: str, einsums: list[Einsum], worker: Worker, outcome: Outcome) -> None:
    cap, budget = run.cap(case), run.config.timing_seconds
    if name in case.baselines:
        cap = min(cap, run.config.baseline_max_seconds)
        if (predicted := worker.call(_PREPARING_SECONDS, trial.predict, name, case, einsums)) > _FAR_OVER * cap:
            raise Stopped(f"not started: predicted to take {predicted:.3g} s", capped=True)
    allowed = cap + (_COMPILING_SECONDS if name == "cost" or (name in PEERS and PEERS[name].compiles) else 0)
    outcome.first, outcome.peak_bytes, outcome.results = worker.call(allowed, trial.first)
    repeating = 6 * cap + 20 * budget
    warmup = run.config.warmup_seconds * case.einsum_count
    try:
        limit = repeating + warmup + LONGEST_WARMUP_SECONDS
        outcome.seconds = worker.call(limit, trial.settled, _round_seconds(run), warmup, outcome.first)
    except Stopped as stop:
        raise Stopped(f"while repeating: {stop}", capped=stop.capped) from None
    if name == "cost":
        # A first call may run other code than the calls that were timed, so those are checked as well.
        repeated = worker.call(repeating, trial.results)
        outcome.least_bytes = worker.call(repeating, trial.least_bytes, einsums) if run.config.bandwidth else None
        outcome.wrong = not all(map(Fingerprint.agrees, outcome.results, repeated))
    if name in OURS and not (case.workers or run.cluster) and (name == "cost" or outcome.seconds < _QUICK_SECONDS):
        outcome.phases = worker.call(repeating, trial.phases, name, case, einsums)
    worker.call(_PREPARING_SECONDS, trial.finish)


def _tabulate(run: Run, case: Case, outcomes: dict[str, Outcome]) -> None:
    finished = [name for name, outcome in outcomes.items() if outcome.results]
    for name, outcome in outcomes.items():
        agrees = None
        if outcome.wrong or (outcome.results and len(finished) > 1):
            agrees = not outcome.wrong and all(map(Fingerprint.agrees, outcome.results, outcomes[finished[0]].results))
            if not agrees:
                other = "its own first call" if outcome.wrong else finished[0]
                run.report.failures.append(f"{case.name}: the result of {name} differs from that of {other}")
        who: Row = {"case": case.name, "contender": name}
        run.report.tables["Contenders"].append(
            who
            | {
                "first ms": outcome.first and 1e3 * outcome.first,
                "warm ms": None if outcome.stopped else outcome.seconds and 1e3 * outcome.seconds,
                "spread": outcome.spread,
                "peak MB": outcome.peak_bytes and outcome.peak_bytes / 1e6,
                "agrees": agrees,
                "note": outcome.note,
            }
        )
        if outcome.phases:
            run.report.tables["Phases of an uncached call"].append(who | outcome.phases)


def _summarise(run: Run, case: Case, einsums: list[Einsum], outcomes: dict[str, Outcome]) -> tuple[float, bool] | None:
    """Returns the speed of `cost` over `default`, and whether that is only a lower bound."""
    times = {name: outcome.seconds for name, outcome in outcomes.items() if outcome.seconds}
    if "cost" not in times or outcomes["cost"].stopped:
        return None
    row: Row = {"case": case.name, "data": origin_of(einsums), "cost ms": 1e3 * times["cost"]}
    run.report.tables["Summary"].append(row)

    def against(peer: str, label: str, target: float | None) -> Figure:
        ratio = times[peer] / times["cost"]
        run.figure(label, ratio, higher=True, bound=outcomes[peer].stopped, target=target)
        return run.report.figures[-1]

    if fastest := min(times.keys() & PEERS.keys(), key=times.__getitem__, default=None):
        figure = against(fastest, case.name, case.target)
        row |= {"fastest peer": fastest}
        row |= {"peer ms": _bounded(1e3 * times[fastest], figure.bound), "ratio": _bounded(figure.value, figure.bound)}
        row |= {"target": case.target, "met": figure.met}
    firsts = {name: outcome.first for name, outcome in outcomes.items() if outcome.first and outcome.results}
    if "cost" in firsts and (quickest := min(firsts.keys() & PEERS.keys(), key=firsts.__getitem__, default=None)):
        row |= {"first ms": 1e3 * firsts["cost"], "fastest first": quickest}
        row |= {"first calls' ratio": firsts[quickest] / firsts["cost"]}
    for peer in filter(times.__contains__, case.peer_targets):
        against(peer, f"{case.name}, against {peer}", case.peer_targets[peer])
    if least := outcomes["cost"].least_bytes:
        with run.worker() as worker:
            rate = worker.call(_PREPARING_SECONDS, bytes_a_second)
        row |= {"least MB": least / 1e6, "memory GB/s": rate / 1e9, "share of that": least / times["cost"] / rate}
    if "default" not in outcomes:
        return None
    default = outcomes["default"]
    if default.note.startswith("not started"):
        times["default"] = min(run.cap(case), run.config.baseline_max_seconds)
    if "default" not in times:
        return None
    row["default/cost"] = _bounded(times["default"] / times["cost"], default.stopped)
    return times["default"] / times["cost"], default.stopped


def _bounded(value: float, bound: bool) -> float | str:
    return f"> {value:,.1f}" if bound else value
