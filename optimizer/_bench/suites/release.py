"""This checkout against another, on the cases of other configs. Each has its own processes, and they take turns."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, median

from optimizer._bench.fingerprint import Fingerprint
from optimizer._bench.interpreter import THIS_CHECKOUT, Interpreter, Recipe
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.suites.comparisons import Comparison, choose
from optimizer._bench.worker import Stopped
from optimizer._errors import OptionError

OTHER_CHECKOUT = "EINPLAN_OTHER_CHECKOUT"
_RATIO = "other/this"
_WORST = "other over this, worst"
_SLOWEST = 10
_MOST_RETRIES = 2
# Once a case has had this many rounds, it gets no more after this many seconds of calls. They bound a run's length.
_LEAST_ROUNDS = 3
_ENOUGH_SECONDS = 3.0


@dataclass(slots=True)
class _Side:
    """One checkout on one case."""

    checkout: Path
    times: list[float] = field(default_factory=list)  # seconds, from each round
    results: list[Fingerprint] = field(default_factory=list)
    note: str = ""  # why it dropped out

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self.note = str(stop)


def other_checkout() -> Path:
    if not (named := os.environ.get(OTHER_CHECKOUT)):
        raise OptionError(f"set {OTHER_CHECKOUT} to the folder of the checkout to compare with")
    if not Path(named, "optimizer", "__init__.py").is_file():
        raise OptionError(f"{OTHER_CHECKOUT} is {named}, which has no optimizer/__init__.py; name a checkout's root")
    return Path(named).resolve()


def measure(run: Run) -> None:
    checkouts, chosen = (THIS_CHECKOUT, other_checkout()), choose(run.config, run.only)
    run.report.synthetic = run.store.data is None
    run.report.tables["Checkouts"] = [{"this": str(checkouts[0]), "other": str(checkouts[1])}]
    rows = run.report.tables["Cases"] = []
    for _, comparisons in groupby(run.counted(chosen), lambda comparison: comparison.source):
        with _interpreters(run, checkouts) as processes:
            rows += [_compare(run, comparison, checkouts, processes) for comparison in comparisons]
    if compared := sorted((row for row in rows if row[_RATIO]), key=lambda row: row[_RATIO]):
        run.report.tables["Lowest ratios"] = compared[:_SLOWEST]
        for source in dict.fromkeys(comparison.source for comparison in chosen):
            if ratios := [row[_RATIO] for row in compared if row["case"].startswith(f"{source}/")]:
                run.figure(f"{source}, worst", min(ratios), higher=True)
        run.figure("other over this, geometric mean", geometric_mean(row[_RATIO] for row in compared), higher=True)
        run.figure(_WORST, compared[0][_RATIO], higher=True)
    run.figure("cases with no ratio", len(rows) - len(compared))


@contextmanager
def _interpreters(run: Run, checkouts: tuple[Path, Path]) -> Iterator[list[Interpreter]]:
    with ExitStack() as stack:
        yield [stack.enter_context(run.interpreter(checkout=checkout)) for checkout in checkouts]


def _compare(run: Run, comparison: Comparison, checkouts: tuple[Path, Path], processes: list[Interpreter]) -> Row:
    this, other = sides = [_Side(checkout) for checkout in checkouts]
    with tempfile.TemporaryDirectory(prefix="einplan-case-") as scratch:
        recipe = comparison.make(run.store, Path(scratch))

        def take_turns(processes: list[Interpreter]) -> None:
            if comparison.first_call:
                _time_first_calls(run, recipe, sides)
            else:
                _time_repeats(run, recipe, comparison.einsum_count, sides, processes)

        take_turns(processes)
        # A process can be slow for its whole life, so a miss has to show in new ones too.
        for _ in range(_MOST_RETRIES):
            if (ratio := _ratio(this, other)) is None or ratio >= run.config.targets.get(_WORST, 0.0):
                break
            run.announce(f"{comparison.name}: again, after a ratio of {ratio:.2f}")
            with _interpreters(run, checkouts) as new:
                take_turns(new)
    agrees = None
    if this.results and other.results:
        agrees = len(this.results) == len(other.results) and all(map(Fingerprint.agrees, this.results, other.results))
        if not agrees:
            run.report.failures.append(f"{comparison.name}: the checkouts' results differ")
    if this.note:
        run.report.failures.append(f"{comparison.name}: {this.note}")
    named = {"this": this, "other": other}
    row: Row = {"case": comparison.name}
    row |= {f"{name} ms": None if side.note else 1e3 * median(side.times) for name, side in named.items()}
    row |= {_RATIO: (ratio := _ratio(this, other))}
    row |= {"of least times": ratio and min(other.times) / min(this.times)}
    note = "; ".join(f"{name}: {side.note}"[:70] for name, side in named.items() if side.note)
    return row | {"rounds": len(this.times), "agrees": agrees, "note": note}


def _ratio(this: _Side, other: _Side) -> float | None:
    """The median of the rounds' own ratios. A machine has fast and slow spells, which both turns of a round share."""
    if this.note or other.note:
        return None
    return median(theirs / ours for ours, theirs in zip(this.times, other.times, strict=True))


def _turns(sides: list[_Side], rounds: int) -> Iterator[int]:
    """Whose turn it is. The side that goes first changes with each round."""
    earlier = sum(sum(side.times) for side in sides)
    for number in range(rounds):
        if number >= _LEAST_ROUNDS and sum(sum(side.times) for side in sides) - earlier > _ENOUGH_SECONDS:
            return
        yield from (turn for turn in (number % 2, 1 - number % 2) if not sides[turn].note)


def _time_repeats(
    run: Run, recipe: Recipe, einsum_count: int, sides: list[_Side], processes: list[Interpreter]
) -> None:
    for side, process in zip(sides, processes, strict=True):
        with side.attempt():
            process.prepare(recipe)
            process.once()
            process.warm_up(run.config.warmup_seconds * einsum_count)
    for turn in _turns(sides, run.config.rounds):
        with sides[turn].attempt():
            sides[turn].times.append(processes[turn].warm(run.config.timing_seconds / run.config.rounds))
    # Last, since an early call may run on the reference executor and not on the code that was timed.
    for side, process in zip(sides, processes, strict=True):
        with side.attempt():
            side.results = [] if side.note else process.fingerprints()


def _time_first_calls(run: Run, recipe: Recipe, sides: list[_Side]) -> None:
    for turn in _turns(sides, run.config.processes):
        side = sides[turn]
        with side.attempt(), run.interpreter(checkout=side.checkout) as process:
            process.prepare(recipe)
            side.times.append(process.once().seconds)
            side.results = side.results or process.fingerprints()
