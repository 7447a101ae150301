"""A plan's steps, each ready to run on whole tensors or on a block."""

from collections.abc import Collection, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._errors import OperandError
from optimizer._formats import convert
from optimizer._formats.storage import Storage, empty
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.bands import banding_of
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.guards import Identities, repeats
from optimizer._plan.orbits import mirror_in
from optimizer._plan.schedule import Schedule
from optimizer._runtime.bands import BandRunner
from optimizer._runtime.mirrors import MirrorRunner
from optimizer._runtime.orbits import OrbitRunner
from optimizer._runtime.progress import Portion
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Measured, Recorder, Settings, Tally, not_finite
from optimizer._tensors.operand import Operand, View

# By number. None is a part that is known to have no entries. A dense array cannot show that, and its zeros might
# meet an inf.
Tensors = dict[int, Operand | None]


class Steps:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.flow = flow = Dataflow(schedule)
        self.first = flow.first
        self.runners = [StepRunner(schedule, step) for step in schedule.steps]
        self.on_whole = {n: found for n, runner in enumerate(self.runners) if (found := _on_whole(runner, schedule))}
        self._compacts = list(map(flow.compacts, range(len(schedule.steps))))
        self._finite = {tensor for guard in schedule.guards if guard.kind == "finite" for tensor in guard.tensors}
        self._nonnegative = {
            access.tensor: step.semiring
            for step in schedule.steps
            if step.semiring in SEMIRINGS and SEMIRINGS[step.semiring].domain == "nonnegative"
            for access in step.inputs
            if (made := schedule.producer(access.tensor)) is None or made.gives != "part"
        }
        self.inspected = sorted({*self._finite, *self._nonnegative})  # the tensors whose values the plan relies on
        self._copies: dict[object, dict[int, list[int]]] = {}
        seconds = [step.estimate.seconds + 1e-6 for step in schedule.steps]
        total = sum(seconds)
        self.weights = [each / total for each in seconds]  # each step's share of the progress

    def copies(self, numbers: tuple[int, ...], cut: Collection[int] = ()) -> dict[int, list[int]]:
        """For each of these steps, the later ones that repeat it while these indices are cut."""
        key = numbers, frozenset(cut)
        if key not in self._copies:
            found: dict[int, list[int]] = {}
            for number, earlier in repeats(self.schedule, numbers, cut).items() if len(numbers) > 1 else ():
                found.setdefault(earlier, []).append(number)
            self._copies[key] = found
        return self._copies[key]

    def run(
        self,
        number: int,
        storages: Sequence[Storage | None],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float,
        whole: Sequence[Any] = (),
    ) -> Operand | None:
        """Given the `whole` tensors that the storages are of, a step may use their symmetry or their bands."""
        runner = self.runners[number]
        step = runner.step
        started = perf_counter() - recorder.phases["compilation"] if recorder else 0.0
        if settings.gauge is not None:
            settings = settings._replace(gauge=Portion(settings.gauge, self.weights[number]))
        storage, tally, executor = None, Tally(), "none"
        if runner.has_work and whole and None not in whole:
            storage, tally, executor = self.on_whole[number].run(whole, sizes, settings, recorder)
        elif runner.has_work and None not in storages:
            storage, tally, executor = runner.run(storages, sizes, settings, recorder, share)  # type: ignore[arg-type]
        if step.gives == "part" and self.schedule.strict and step.padded and not tally.matches:
            storage = None
        elif storage is None and step.gives != "part":
            storage = self.nothing(number, sizes)
        elif storage is not None and self._compacts[number]:
            storage = compacted(storage, runner.arithmetic.semiring.zero, self.flow.padded[number])
        if recorder:
            seconds = perf_counter() - recorder.phases["compilation"] - started
            recorder.steps[number] = Measured(executor, tally, self.nonzeros(number, storage), seconds)
            recorder.phases["execution"] += seconds
        if settings.gauge is not None:
            settings.gauge.finish()
        return Operand(storage) if storage else None

    def share(self, number: int, copies: Iterable[int], tensors: Tensors, recorder: Recorder | None) -> None:
        """Hand a step's output to those that repeat it."""
        for copy in copies:
            tensors[self.first + copy] = tensors[self.first + number]
            if recorder:
                recorder.steps[copy] = Measured("reused", nnz=recorder.steps[number].nnz)

    def inspect(self, tensor: int, operand: Operand | None) -> None:
        """Raises if its values are not what the plan relies on."""
        if operand is None:
            return
        if tensor in self._nonnegative and any((chunk < 0).any() for chunk in operand.chunks()):
            name = f"operand {tensor}" if tensor < self.first else "a factor"
            raise OperandError(
                f"{name} has negative values, which the {self._nonnegative[tensor]} semiring cannot take"
            )
        if tensor in self._finite and not operand.is_finite():
            raise not_finite()

    def depth(self, number: int) -> int:
        """Of the tree of a step's output."""
        step = self.runners[number].step
        return len(step.output) if self._compacts[number] else step.levels.depth

    def nothing(self, number: int, sizes: Sequence[int]) -> Storage:
        """A step's output, without entries."""
        semiring, dtype = self.runners[number].arithmetic
        return empty(
            tuple([sizes[index] for index in self.runners[number].step.output]),
            self.depth(number),
            dtype,
            semiring.zero,
        )

    def nonzeros(self, number: int, storage: Storage | None) -> int:
        semiring = self.runners[number].arithmetic.semiring
        if storage is None:
            return 0
        return int(np.count_nonzero(storage.values != semiring.zero if semiring.domain == "floats" else storage.values))


def _on_whole(runner: StepRunner, schedule: Schedule) -> OrbitRunner | MirrorRunner | BandRunner | None:
    """The quicker way to run a step that is not cut into blocks, if it has one and the guards bear that out."""
    step = runner.step
    if step.orbits:
        ordered = OrbitRunner(runner, Identities(schedule.guards))
        return ordered if ordered.orbits else None
    if step.mirror and step.kernel == "loops" and step.mirror == mirror_in(step, Identities(schedule.guards).identify):
        return MirrorRunner(runner, schedule)
    return BandRunner(runner, schedule, banding) if step.band and (banding := banding_of(step)) else None


def compacted(storage: Storage, zero: float, padded: bool) -> Storage:
    """With every level in the tree, and without the zeros that may be no entries."""
    if padded or len(storage.tree) < len(storage.shape):
        return convert.sparsify(storage, zero if padded or not storage.tree else None)
    return storage


def read(operand: Operand | None, view: View) -> Storage | None:
    return operand.read(view) if operand else None


def held_bytes(tensors: Iterable[Operand | None]) -> int:
    return sum([x.storage.nbytes * (not x.storage.borrowed) + x.converted_bytes() for x in set(tensors) if x])
