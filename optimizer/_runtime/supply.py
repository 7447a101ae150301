"""Where a step's kernel comes from, and whether a call waits for it."""

from collections.abc import Hashable
from functools import partial
from time import perf_counter
from typing import NamedTuple

from optimizer._cache import Cache
from optimizer._codegen.compiler import KERNELS, Kernel, compile_kernel, stored_kernel
from optimizer._codegen.modules import compiler_is_loaded
from optimizer._codegen.spec import Spec
from optimizer._plan.nest import THREAD_SECONDS
from optimizer._plan.schedule import Estimate
from optimizer._runtime.background import is_ordered, order, orders_held
from optimizer._runtime.kernels.team import order_team
from optimizer._runtime.task import Recorder, Settings
from optimizer._runtime.threads import interruptibly

# In seconds, as measured: importing LLVM, with the extra time of a process's first compile; and looking on the disk.
_LOADING_SECONDS = 0.03
_LOOKING_SECONDS = 0.3e-3
_SLIGHT_SECONDS = 1e-3  # of a step; a look for its kernel would add a third of that and mostly find none
_ENTRY_SECONDS = 1e-8  # the least that the reference executor spends on an entry
_DRAFT_SHARE = 0.6  # of a compile's time, lowering included
# A step that takes this many seconds without a kernel gets one in the background, for later calls and processes.
_WORTH_KEEPING = 3e-3
# A step that has come round again is likely to keep coming, so each repeat counts this many times.
_REPEAT_WEIGHT = 100
_OVERPAID = 4
# A compile cannot be stopped, and other compiles, a fork and the process's end all wait for it. So one that is
# predicted to take more seconds than this is never left to the background.
_LONGEST_ORDER = 0.15
# From so many repeats on, a profile waits for the kernel, so that it shows what further calls will do.
_PROFILED_REPEATS = 8
# The runs that went without a kernel, by the kernel and the sizes of its loops, and then by the step.
# Another step that would share the kernel is no repeat, and counts once.
_DECLINED: Cache[dict[Hashable, float]] = Cache(1024)


class Demand(NamedTuple):
    """One run of a step."""

    estimate: Estimate
    entries: int  # of its sparse inputs
    sizes: tuple[int, ...]  # of its loops
    tensors: tuple[int, ...]
    share: float  # of the step, if it runs block by block


def waiting_seconds(estimate: Estimate) -> float:
    compiling = estimate.compile_seconds * (_DRAFT_SHARE if _draft_will_do(estimate) else 1)
    return compiling + _LOADING_SECONDS * (not compiler_is_loaded())


def _draft_will_do(estimate: Estimate) -> bool:
    return estimate.seconds < estimate.compile_seconds <= _LONGEST_ORDER


def is_slight(estimate: Estimate, entries: int) -> bool:
    """Whether a step's first run should not even look for a kernel."""
    return estimate.reference_seconds < _SLIGHT_SECONDS and entries * _ENTRY_SECONDS < _WORTH_KEEPING


def kernel_for(spec: Spec, demand: Demand, settings: Settings, recorder: Recorder | None) -> Kernel | None:
    """None if this run is quicker without."""
    may_draft = settings.backend == "auto"
    if settings.cache and (kernel := KERNELS.get(spec)) and (may_draft or not kernel.is_draft):
        if kernel.is_draft:  # a forked child has its parent's drafts, but not their orders
            order(spec, partial(compile_kernel, spec, True))
        return kernel
    started, kernel = perf_counter(), None
    estimate = demand.estimate
    # A plan made for other statistics may badly underrate these operands.
    spared = max(estimate.reference_seconds - estimate.seconds, demand.entries * _ENTRY_SECONDS)
    repeats, sharers = _noted(spec, demand) if settings.cache else (0, 1)
    runs = sharers + _REPEAT_WEIGHT * (repeats + settings.repeated)
    may_order = settings.cache and estimate.compile_seconds <= _LONGEST_ORDER
    if is_ordered(spec) or estimate.compile_seconds > _LONGEST_ORDER:
        # A busy caller may leave the background no time. It then waits, once its repeats have paid for that many times.
        waits = spared * repeats > _OVERPAID * (estimate.compile_seconds + _LOADING_SECONDS)
        waits |= spared > estimate.compile_seconds + _LOADING_SECONDS
        waits |= recorder is not None and repeats >= _PROFILED_REPEATS
    else:
        waits = spared > waiting_seconds(estimate)
    waits |= not may_draft
    if (
        settings.cache
        and (waits or max(spared, estimate.reference_seconds / 2) * runs > _LOOKING_SECONDS)
        and not is_ordered(spec)
    ):
        kernel = stored_kernel(spec)
    if kernel is None and waits:
        draft = may_draft and not repeats and not settings.repeated and _draft_will_do(estimate)
        # An interrupt inside llvmlite can leave its lock held, or a module with two owners.
        with orders_held():
            kernel = interruptibly(lambda _: compile_kernel(spec, settings.cache, draft))
    if may_order and (kernel.is_draft if kernel else _repays_later(estimate, spared, runs)):
        order(spec, partial(compile_kernel, spec, True))
        if estimate.seconds > 2 * THREAD_SECONDS and settings.threads > 1:
            order_team()
    if recorder and kernel:
        recorder.phases["compilation"] += perf_counter() - started
    return kernel


def _repays_later(estimate: Estimate, spared: float, runs: float) -> bool:
    seconds = max(spared, estimate.reference_seconds)
    return seconds > _WORTH_KEEPING or seconds * runs > estimate.compile_seconds


def _noted(spec: Spec, demand: Demand) -> tuple[int, int]:
    """Puts the run on record. Gives the step's earlier runs, and the number of steps that would share the kernel."""
    key, step = (spec, demand.sizes), (demand.tensors, demand.estimate.flops)
    declined = _DECLINED.get(key) or _DECLINED.put(key, {step: 0.0})
    earlier = declined.get(step, 0.0)
    declined[step] = earlier + demand.share
    return int(earlier + 1e-6), len(declined)
