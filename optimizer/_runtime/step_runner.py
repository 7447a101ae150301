"""Running one step of a plan, on whichever executor suits it."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from threading import RLock
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._codegen.modules import has_compiler
from optimizer._codegen.spec import Inputs, Spec, in_tiles, specify
from optimizer._formats.storage import Storage
from optimizer._interrupts import holding
from optimizer._logical.query import Indices
from optimizer._logical.semirings import LOG, arithmetic_of
from optimizer._machine import forget
from optimizer._plan.expression import input_dtypes, is_compilable
from optimizer._plan.matmul import suits_tblis
from optimizer._plan.nest import accumulator_for
from optimizer._plan.schedule import Schedule, Step
from optimizer._plan.temporaries import is_pairwise
from optimizer._runtime.kernels.binding import Binding, bind
from optimizer._runtime.kernels.fused_launch import FusedLaunch
from optimizer._runtime.kernels.launch import Launch
from optimizer._runtime.logarithms import through_exponentials
from optimizer._runtime.matmul import run_matmul
from optimizer._runtime.reference import run_reference
from optimizer._runtime.squeezing import reshaped, without_unit_indices
from optimizer._runtime.supply import Demand, is_slight, kernel_for, waiting_seconds
from optimizer._runtime.task import Overdue, Recorder, Settings, Tally
from optimizer._runtime.tblis import run_tblis
from optimizer._runtime.threads import PastDeadline
from optimizer._runtime.transforms import run_transform
from optimizer._tensors.operand import Operand, View

_MOST_LAUNCHES = 32
_WORTH_COMPARING = 2000  # entries
# The reference executor is given up once it has run for this many times as long as a compile would take.
_PATIENCE = 2


class Settled(NamedTuple):
    launch: Launch
    bindings: Sequence[Binding]
    twins: Sequence[int]  # as in `Inputs`
    trees: Sequence[int]
    may_widen: bool  # longer fibres would take another kernel, which sums in double precision


class StepRunner:
    def __init__(self, schedule: Schedule, step: Step, extended: Callable[[Spec], Spec] | None = None) -> None:
        """`extended` changes what is compiled."""
        self.step = step
        self.arithmetic = arithmetic = arithmetic_of(step.semiring, step.dtype)
        self.reads = [(access.tensor, _view(schedule, step, n)) for n, access in enumerate(step.inputs)]
        self._sizes, self.loop_sizes = schedule.sizes, [schedule.sizes[index] for index in step.loops]
        self.has_work = 0 not in (schedule.shape(step.output) if step.how else self.loop_sizes)
        # LLVM's long double is not NumPy's on every platform.
        self._compilable = bool(step.loops) and arithmetic.dtype.char not in "gG" and is_compilable(step.expression)
        self._compilable &= arithmetic.dtype.kind != "c" or arithmetic.semiring.add is np.add
        self._compilable &= not step.how and has_compiler()
        self._summed = [index for index in step.loops if index not in step.output]
        terms = math.prod(schedule.shape(tuple(self._summed))) * arithmetic.semiring.rounds
        self._may_be_long = accumulator_for(arithmetic.dtype, terms) != arithmetic.dtype
        self.on_tblis = step.kernel == "tblis" and suits_tblis(
            step.inputs[0].order, step.inputs[1].order, step.output, arithmetic.dtype
        )
        self.is_alone = len(schedule.steps) == 1
        self._is_tiled = is_pairwise(step, schedule.sizes)
        self._kind: tuple[Any, ...] = (in_tiles, FusedLaunch) if self._is_tiled else (extended,) * bool(extended)
        self._launches: dict[Hashable, Any] = {}
        self._locks: dict[int, RLock] = {}  # by process, since a forked child may inherit one that is held
        self._linear = None
        if arithmetic.semiring is LOG and not step.expression and arithmetic.dtype.char != "g":
            self._linear = StepRunner(schedule, replace(step, semiring="plus_times", dtype="float64"))
        squeezed = None if step.how else without_unit_indices(step, schedule.sizes)
        self._squeezed = squeezed and StepRunner(schedule, squeezed)

    def run(
        self,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float = 1.0,
    ) -> tuple[Storage, Tally, str]:
        """Returns the output, the counts and the executor's name. The storages make up this `share` of the step."""
        step = self.step
        if inner := self._squeezed:
            views = [reshaped(x, access.order, sizes) for x, access in zip(storages, inner.step.inputs, strict=True)]
            storage, tally, executor = inner.run(views, sizes, settings, recorder, share)
            return reshaped(storage, step.output, sizes), tally, executor
        if step.how:
            return *run_transform(step, storages, sizes, settings.threads), "reference"
        if self._linear and (ran := self._run_linear(self._linear, storages, sizes, settings, recorder, share)):
            return ran
        if step.kernel != "loops" and self.arithmetic.semiring is not LOG:
            if self.on_tblis and settings.backend != "reference":
                return *run_tblis(step, storages, sizes, settings.threads), "tblis"
            return *run_matmul(step, storages, settings.threads, self.is_alone), "blas"
        patience = math.inf
        if settings.once and settings.backend == "auto" and is_slight(step.estimate, _entries(storages)):
            patience = _PATIENCE * waiting_seconds(step.estimate) if self._compilable else math.inf
        elif self._compilable and settings.backend != "reference":
            if ran := self.run_kernel(storages, sizes, settings, recorder, share):
                return ran
            patience = _PATIENCE * waiting_seconds(step.estimate)
        if settings.deadline:
            patience = min(patience, settings.deadline - perf_counter())
        long = self._may_be_long and self._is_long(storages, sizes)
        try:
            return *run_reference(step, storages, sizes, self.arithmetic, long, settings, patience), "reference"
        except Overdue as error:
            forget(error)
        may_compile = self._compilable and settings.backend != "reference"
        if settings.deadline and (perf_counter() > settings.deadline or not may_compile):
            raise PastDeadline
        if settings.gauge:
            settings.gauge.restart()
        return self.run(storages, sizes, settings._replace(backend="compiled"), recorder, share)

    def run_kernel(
        self,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float,
    ) -> tuple[Storage, Tally, str] | None:
        """None if there is no kernel yet, and it is not worth waiting for."""
        loop_sizes = self.loop_sizes if sizes is self._sizes else [sizes[index] for index in self.step.loops]
        bindings, key = self.bound(storages, sizes, loop_sizes)
        launch = self._launches.get(key) or self.launch(key, storages, sizes, settings, recorder, share, *self._kind)
        if launch is None:
            return None
        storage, tally = launch.run(
            storages, bindings, loop_sizes, settings.threads, share, settings.gauge, settings.deadline
        )
        return storage[0] if self._is_tiled else storage, tally, "compiled"

    @property
    def is_one_kernel(self) -> bool:
        return self._compilable and self.step.kernel == "loops" and not (self._linear or self._squeezed)

    @property
    def is_plain_product(self) -> bool:
        return self.step.kernel == "matmul" and not (self._linear or self._squeezed or self.step.how)

    def settled_launch(self, storages: Sequence[Storage]) -> Settled | None:
        """None until the kernel for these storages has been compiled for good."""
        bindings, key = self.bound(storages, self._sizes, self.loop_sizes)
        launch, (_, twins, trees, long, _) = self._launches.get(key), key
        return launch and Settled(launch, bindings, twins, trees, self._may_be_long and not long)

    def read(self, operands: Sequence[Operand]) -> list[Storage]:
        """Of the tensor behind each input."""
        return [operand.read(view) for operand, (_, view) in zip(operands, self.reads, strict=True)]

    def _run_linear(
        self, linear: "StepRunner", storages: Sequence[Storage], *arguments: Any
    ) -> tuple[Storage, Tally, str] | None:
        step = self.step
        counts: list[Any] = []

        def run(exponentials: Sequence[Storage]) -> tuple[Storage, Indices]:
            storage, *counts[:] = linear.run(exponentials, *arguments)
            return storage, step.output

        orders = [access.order for access in step.inputs]
        made = through_exponentials(storages, orders, step.output, not step.sparse_part, run)
        return made and (made[0], counts[0], counts[1])

    def bound(
        self, storages: Sequence[Storage], sizes: Sequence[int], loop_sizes: Sequence[int]
    ) -> tuple[list[Any], Any]:
        """The storages' bindings, and all about them that a kernel depends on."""
        bindings: list[Any] = []
        forms, twins = [], []
        for storage in storages:
            bindings.append(storage.binding or bind(storage))
            forms.append(bindings[-1].form)
            twins.append(storages.index(storage))
        trees = twins
        if self.step.expression:
            trees = [next(n for n, other in enumerate(storages) if _are_alike(other, s)) for s in storages]
        long = self._may_be_long and self._is_long(storages, sizes)
        return bindings, (tuple(forms), tuple(twins), tuple(trees), long, loop_sizes[-1])

    def _is_long(self, storages: Sequence[Storage], sizes: Sequence[int]) -> bool:
        """Whether a cell may have too many terms for single precision."""
        lengths = {index: sizes[index] for index in self._summed}
        for access, storage in zip(self.step.inputs, storages, strict=True):
            last = storage.tree[-1] if storage.tree else None
            if last and access.role == "drives" and (index := access.order[len(storage.tree) - 1]) in lengths:
                lengths[index] = min(lengths[index], last.longest)
        return accumulator_for(self.arithmetic.dtype, math.prod(lengths.values())) != self.arithmetic.dtype

    def launch(
        self,
        key: Any,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float,
        extended: Callable[[Spec], Spec] = lambda spec: spec,
        launcher: Callable[..., Any] = Launch,
        readers_seconds: float = 0.0,
    ) -> Any:
        """None if this run is quicker without a kernel. A fused one also spares its readers' time on the reference."""
        with holding(self._locks.setdefault(os.getpid(), RLock())):
            if key in self._launches:
                return self._launches[key]
            entries = _entries(storages)
            spec, sources = specify(self.step, Inputs._make((*key[:4], entries)), sizes)
            spec = extended(spec)
            tensors = tuple([tensor for tensor, _ in self.reads])
            own = self.step.estimate
            estimate = (
                replace(own, reference_seconds=own.reference_seconds + readers_seconds) if readers_seconds else own
            )
            demand = Demand(estimate, entries, tuple(self.loop_sizes), tensors, share)
            if (kernel := kernel_for(spec, demand, settings, recorder)) is None:
                return None
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches = {}
            launch = launcher(spec, kernel, sources, self.step.estimate)
            if not (kernel.is_draft and kernel.cached):  # otherwise a better one is on its way
                self._launches[key] = launch
        return launch


def _entries(storages: Sequence[Storage]) -> int:
    return sum([len(storage.values) for storage in storages if storage.tree])


def _are_alike(one: Storage, other: Storage) -> bool:
    """Whether they have the same entries in the same places. Comparing takes a small part of looking them up."""
    if one.tree is other.tree or not (one.tree and other.tree):
        return one.tree == other.tree
    if (len(one.tree), len(one.values), one.shape[:1]) != (len(other.tree), len(other.values), other.shape[:1]):
        return False
    return len(one.values) > _WORTH_COMPARING and all(
        mine is theirs
        or (mine and theirs and np.array_equal(mine.pos, theirs.pos) and np.array_equal(mine.crd, theirs.crd))
        for mine, theirs in zip(one.tree, other.tree, strict=True)
    )


def _view(schedule: Schedule, step: Step, position: int) -> View:
    access, arithmetic = step.inputs[position], arithmetic_of(step.semiring, step.dtype)
    made = schedule.producer(access.tensor)
    dtype = arithmetic.dtype if made and made.gives == "part" else np.dtype(step.dtype)
    if step.expression or step.how:
        dtype = input_dtypes(step.expression).get(position) or np.dtype(
            (made or schedule.operands[access.tensor]).dtype
        )
    placement = tuple(map(access.order.index, access.axes))
    if access.conversion == "nonzeros":
        return View(placement, dtype, "nonzeros", arithmetic.semiring.zero)
    if access.role != "drives":
        return View(placement, dtype, "sorted")
    packs = step.kernel == "loops" and not access.levels.depth and len(access.axes) == len(access.order) > 1
    return View(placement, dtype, "packed" if packs else "as is", tail=access.levels.tail * bool(access.levels.depth))
