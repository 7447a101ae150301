"""One config being run: its chosen cases, their operands, and the report so far."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from optimizer._bench.config import Case, Config
from optimizer._bench.interpreter import THIS_CHECKOUT, Interpreter
from optimizer._bench.report import Figure, Report
from optimizer._bench.store import Einsum, Store, origin_of
from optimizer._bench.worker import Stopped, Worker

_CASE_SECONDS = 60.0


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Counted = TypeVar("Counted", bound=_Named)


@dataclass(slots=True)
class Run:
    config: Config
    store: Store
    contenders: list[str]  # empty for all
    cache: bool
    show: Callable[[int, int, str], None]  # told the numbers of cases done and in all, and what runs now
    cluster: str | None = None  # a Dask scheduler's address
    only: list[str] = field(default_factory=list)  # for a suite whose cases are not the config's own
    report: Report = field(default_factory=Report)
    _done: int = 0
    _total: int = 1

    def cases(self) -> Iterator[Case]:
        return self.counted(self.config.case)

    def counted(self, cases: Sequence[Counted]) -> Iterator[Counted]:
        for number, case in enumerate(cases):
            self._done, self._total = number, len(cases)
            self.announce(case.name)
            yield case

    def announce(self, activity: str) -> None:
        self.show(self._done, self._total, activity)

    def einsums(self, case: Case) -> list[Einsum]:
        einsums = self.store.einsums(case, self.config.tensors)
        self.report.synthetic |= origin_of(einsums) == "synthetic"
        return einsums

    def worker(self, fresh: bool = False) -> Worker:
        return Worker(self.config.max_memory_gb * 1e9, fresh)

    def interpreter(
        self, case: Case | None = None, checkout: Path = THIS_CHECKOUT, cache: Path | None = None
    ) -> Interpreter:
        return Interpreter(self.cap(case), self.config.max_memory_gb * 1e9, checkout, cache)

    def cap(self, case: Case | None) -> float:
        return (case and case.max_seconds) or self.config.max_seconds or _CASE_SECONDS

    def attempt(self, worker: Worker, case: Case, function: Callable[..., Any], *arguments: Any) -> Any:
        """The call's result, or None with a failure on record."""
        try:
            return worker.call(self.cap(case), function, *arguments)
        except Stopped as stop:
            self.report.failures.append(f"{case.name}: {stop}")
            return None

    def queries(self) -> Iterator[tuple[Case, str, Einsum]]:
        """Every einsum of every case, with a name."""
        for case in self.cases():
            einsums = self.einsums(case)
            for number, einsum in enumerate(einsums, case.patterns.first if case.patterns else 0):
                yield case, case.name if len(einsums) == 1 else f"{case.name}-{number}", einsum

    def each_query(self, function: Callable[..., Any], *arguments: Any) -> Iterator[tuple[Case, str, Any]]:
        """`function(einsum, options, *arguments)` for every einsum, all in one process."""
        with self.worker() as worker:
            for case, name, einsum in self.queries():
                if (result := self.attempt(worker, case, function, einsum, case.options, *arguments)) is not None:
                    yield case, name, result

    def figure(
        self,
        name: str,
        value: float,
        *,
        higher: bool = False,
        unit: str = "",
        bound: bool = False,
        target: float | None = None,
    ) -> None:
        self.report.figures.append(
            Figure(name, float(value), higher, unit, self.config.targets.get(name, target), bound)
        )
