"""Running one step of a plan, on whichever executor suits it."""

import threading
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from optimizer._codegen.compiler import KERNELS, compile_kernel
from optimizer._codegen.spec import specify
from optimizer._formats.storage import Storage, empty
from optimizer._logical.query import Indices
from optimizer._plan.matmul import suits_tblis
from optimizer._plan.schedule import Access, Step
from optimizer._runtime.kernels.binding import bind
from optimizer._runtime.kernels.launch import Launch
from optimizer._runtime.matmul import run_matmul
from optimizer._runtime.progress import Gauge
from optimizer._runtime.reference import run_reference
from optimizer._runtime.task import Arithmetic, Recorder, Tally
from optimizer._runtime.tblis import run_tblis
from optimizer._runtime.threads import interruptibly
from optimizer._tensors.operand import View

BACKENDS = ("auto", "reference", "compiled")
# On `auto`, a step that has come round again is likely to keep coming, so each repeat counts this many times.
_REPEAT_WEIGHT = 100
_MOST_LAUNCHES = 32


class Settings(NamedTuple):
    backend: str
    threads: int
    cache: bool
    limit: float | None = None  # in bytes; None leaves it to what the machine has free
    progress: Callable[[float], object] | None = None  # the caller's
    client: Any = None
    gauge: Gauge | None = None  # where the work at hand reports, once a run has started


class Summing(NamedTuple):
    """A later step that sums a power of this step's output."""

    power: int
    output: Indices
    gram: bool  # this step's two inputs are each other's transposes


class StepRunner:
    def __init__(self, step: Step, views: list[View], arithmetic: Arithmetic, sizes: Sequence[int]) -> None:
        self.step = step
        self.reads = [(access.tensor, view) for access, view in zip(step.inputs, views, strict=True)]
        self.arithmetic = arithmetic
        self.depths = [tuple(map(step.loops.index, access.order)) for access in step.inputs]
        self.structure = tuple(sorted(self.depths)), tuple(map(step.loops.index, step.output)), step.levels
        self._sizes, self._loop_sizes = sizes, [sizes[index] for index in step.loops]
        self._has_work = 0 not in sizes
        # LLVM's long double is not NumPy's on every platform.
        self._compilable = bool(step.loops) and arithmetic.dtype.char not in "gG"
        self.on_tblis = step.kernel == "tblis" and suits_tblis(
            step.inputs[0].order, step.inputs[1].order, step.output, arithmetic.dtype
        )
        self._launches: dict[Hashable, Launch] = {}
        self._declined = {False: 0.0, True: 0.0}  # the calls that went uncompiled, without and with a summing step
        self._lock = threading.Lock()

    def identity(self, storages: Sequence[Storage]) -> Hashable:
        """Equal for two steps that compute the same thing, as long as the storages live."""
        return self.structure, tuple(sorted(zip(self.depths, map(id, storages), strict=True)))

    def run(
        self,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float = 1.0,
    ) -> tuple[Storage, Tally, str]:
        """Returns the output, the counts and the executor's name."""
        step = self.step
        if not self._has_work:
            shape = tuple(sizes[index] for index in step.output)
            return (
                empty(shape, len(step.sparse_part), self.arithmetic.dtype, self.arithmetic.semiring.zero),
                Tally(),
                "none",
            )
        if self.on_tblis and settings.backend != "reference":
            return *run_tblis(step, storages, sizes, settings.threads), "tblis"
        if step.kernel != "loops":
            return *run_matmul(step, storages, sizes, settings.threads), "blas"
        compiling = settings.backend != "reference" and self._compilable
        if compiling and (ran := self.run_compiled(storages, sizes, settings, recorder, share)):
            return *ran, "compiled"
        return *run_reference(step, storages, sizes, self.arithmetic, settings.gauge), "reference"

    def run_compiled(
        self,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        share: float = 1.0,
        summing: Summing | None = None,
    ) -> tuple[Storage, Tally] | None:
        """None if compiling would not pay yet. With `summing`, the kernel does that step too."""
        bindings: list[Any] = []
        forms, twins = [], []
        for storage in storages:
            bindings.append(storage.binding or bind(storage))
            forms.append(bindings[-1].form)
            twins.append(storages.index(storage))
        loop_sizes = self._loop_sizes if sizes is self._sizes else [sizes[index] for index in self.step.loops]
        key = tuple(forms), tuple(twins), loop_sizes[-1], summing
        launch = self._launches.get(key) or self._prepare(key, storages, sizes, settings, recorder, summing)
        if launch is None:
            self._declined[summing is not None] += share
            return None
        return launch.run(storages, bindings, loop_sizes, settings.threads, share, settings.gauge)

    def _prepare(
        self,
        key: Any,
        storages: Sequence[Storage],
        sizes: Sequence[int],
        settings: Settings,
        recorder: Recorder | None,
        summing: Summing | None,
    ) -> Launch | None:
        estimate = self.step.estimate
        entries = sum(len(storage.values) for storage in storages if storage.tree)
        spec, sources = specify(self.step, key[0], key[1], sizes, entries, self.arithmetic)
        if summing is not None:
            spec = spec.raised(summing.power, tuple(map(self.step.loops.index, summing.output)), summing.gram)
        with self._lock:
            if key in self._launches:
                return self._launches[key]
            kernel = KERNELS.get(spec) if settings.cache else None
            if kernel is None:
                # A plan made for other statistics may badly underrate these operands.
                repeats = int(self._declined[summing is not None] + 1e-6)
                reference = max(estimate.reference_seconds, entries * 1e-8) * (1 + _REPEAT_WEIGHT * repeats)
                if settings.backend == "auto" and reference < estimate.compile_seconds:
                    return None
                started = perf_counter()
                # An interrupt inside llvmlite can leave its lock held, or a module with two owners.
                kernel = interruptibly(lambda _: compile_kernel(spec, settings.cache))
                if recorder is not None:
                    recorder.phases["compilation"] += perf_counter() - started
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches = {}
            launch = self._launches[key] = Launch(spec, kernel, sources, estimate)
        return launch


def view_of(access: Access, step: Step, dtype: Any) -> View:
    form = "as is"
    if access.conversion == "nonzeros":
        form = "nonzeros"
    elif step.kernel == "loops" and "c" not in access.levels and len(access.axes) == len(access.order) > 1:
        form = "packed"
    return View(tuple(map(access.order.index, access.axes)), dtype, form)
