"""Making a replay, by running a plan's steps once and keeping what each of them decided."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from optimizer._codegen.spec import form_of
from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE, forget
from optimizer._plan.schedule import Schedule
from optimizer._runtime.driver import Driver
from optimizer._runtime.kernels.binding import address
from optimizer._runtime.kernels.launch import Launch
from optimizer._runtime.kernels.relaunch import Relaunch
from optimizer._runtime.matmul import direct_product
from optimizer._runtime.replay import moves
from optimizer._runtime.replay.moves import Items, Miss, Move, Remake, Replay, operand_of
from optimizer._runtime.results import ResultForm
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Replan, Settings
from optimizer._tensors.ingest import ingesting
from optimizer._tensors.operand import Operand, View

# Predicted seconds for each step. A longer one gains under a twentieth, and would keep large intermediates alive.
_LONGEST_STEP = 1e-3
_MOST_BYTES = 32 << 20


def is_short(schedule: Schedule) -> bool:
    return (
        schedule.seconds < _LONGEST_STEP * len(schedule.steps)
        and sum([step.estimate.bytes for step in schedule.steps]) < _MOST_BYTES
    )


def has_moves(driver: Driver) -> bool:
    """Whether the plan is a row of whole steps with dense outputs."""
    schedule, steps = driver.schedule, driver.steps
    return (
        not (schedule.partitions or schedule.strict or steps.on_whole or driver.has_copies)
        and not any([result.sparse for result in schedule.results])
        and all([runner.has_work and not steps.depth(number) for number, runner in enumerate(steps.runners)])
    )


def through(run: Callable[[Sequence[Operand]], Any], schedule: Schedule, items: Items) -> Replay:
    """For a plan without moves of its own. It spares only the search for the plan, and the checks of known indices."""
    slots = _slots_of(items)
    made = [
        _checking(schedule, items, slot) or moves.converting(slot, operand_of)
        for slot in set(slots)
        if type(items[slot]) is not Operand
    ]
    return Replay(made, lambda items: run([items[slot] for slot in slots]))


def _slots_of(items: Items) -> list[int]:
    """For each, the place of the first that is the same."""
    identities = list(map(id, items))
    return list(map(identities.index, identities))


def _checking(schedule: Schedule, items: Items, slot: int) -> Move | None:
    """None unless the item is a SciPy matrix."""
    if type(items[slot]) in (np.ndarray, Operand):
        return None
    program = schedule.program
    name = f"operand {slot}" if program is None or program.query else program.operands[slot]
    return moves.converting(slot, ingesting(items[slot], name))


def record(
    driver: Driver,
    forms: Sequence[ResultForm],
    items: Items,
    settings: Settings,
    unchecked: tuple[int, Operand] | None = None,
) -> Replay | None:
    """None if the plan has no replay, or none yet. An `unchecked` matrix is left to its kernel, at this place."""
    if ALLOWANCE.get() is not None:
        return None
    try:
        return _Recording(driver, items, settings, unchecked).replay(forms)
    except (Miss, Replan, MemoryLimitError) as error:
        forget(error)
        return None


class _Recording:
    def __init__(self, driver: Driver, items: Items, settings: Settings, unchecked: tuple[int, Operand] | None) -> None:
        self._driver, self._schedule, self._settings = driver, driver.schedule, settings
        self._items, self._moves = list(items), list[Move]()
        self._slots = _slots_of(items)  # of each tensor
        # A `Tensor`'s operand is the same in each run.
        self._fixed = {slot for slot, item in enumerate(items) if type(item) is Operand and item.kept}
        self._unchecked = unchecked

    def replay(self, forms: Sequence[ResultForm]) -> Replay:
        schedule, program = self._schedule, self._schedule.program
        for guard in schedule.guards:
            if guard.kind not in ("same", "finite") and not {self._slots[x] for x in guard.tensors} <= self._fixed:
                raise Miss
        for tensor in self._driver.steps.inspected:
            if tensor < len(self._slots) and self._slots[tensor] in self._fixed:
                self._driver.steps.inspect(tensor, self._items[tensor])
        for slot in sorted(set(self._slots) - self._fixed):
            if self._unchecked and slot == self._unchecked[0]:
                self._add(moves.opening(slot))
            elif checking := _checking(schedule, self._items, slot):
                self._add(checking)
            self._inspect(slot)
        for runner in self._driver.steps.runners:
            self._add(self._move_for(runner, [self._slots[tensor] for tensor, _ in runner.reads]))
            self._slots.append(slot := len(self._items) - 1)
            if runner.step.check:
                self._add(moves.requiring(moves.is_finite, slot))
            self._inspect(slot)
        if self._unchecked and self._unchecked[1].storage.unchecked == "range":
            self._add(moves.requiring(moves.has_no_nan, -1))
        results = [self._result(form, self._slots[x.tensor]) for form, x in zip(forms, schedule.results, strict=True)]
        if program and program.several:
            return Replay(self._moves, lambda items: tuple([result(items) for result in results]))
        return Replay(self._moves, results[0])

    def _add(self, move: Move) -> None:
        move(self._items)
        self._moves.append(move)

    def _inspect(self, slot: int) -> None:
        steps = self._driver.steps
        for tensor in steps.inspected:
            if tensor < len(self._slots) and self._slots[tensor] == slot:
                self._add(partial(_inspect, steps.inspect, tensor, slot))

    def _move_for(self, runner: StepRunner, slots: Sequence[int]) -> Move:
        step, sizes, settings = runner.step, self._schedule.sizes, self._settings
        operands = {slot: operand_of(self._items[slot]) for slot in slots if slot not in (self._unchecked or ())[:1]}
        operands |= [self._unchecked] if self._unchecked else []
        storages = runner.read([operands[slot] for slot in slots])
        if runner.is_one_kernel and settings.backend != "reference":
            if move := self._launch(runner, slots, storages):
                return move
        elif runner.is_plain_product and all([operands[slot].dtype == step.dtype for slot in slots]):
            arrays, axes = [operands[slot].storage.values for slot in slots], [x.axes for x in step.inputs]
            if product := direct_product(arrays, axes, step.output, settings.threads, runner.is_alone):
                return moves.multiplying(product, *slots)
        if self._unchecked:
            raise Miss
        return moves.running(runner, slots, sizes, settings)

    def _launch(self, runner: StepRunner, slots: Sequence[int], storages: Sequence[Storage]) -> Move | None:
        """None if what the kernel is, or how it is run, may differ from run to run."""
        if (settled := runner.settled_launch(storages)) is None:
            raise Miss
        launch, bindings, twins, trees, may_widen = settled
        if type(launch) is not Launch:
            return None
        relaunch = Relaunch(launch, storages, bindings, runner.loop_sizes, self._settings.threads)
        addresses, remade = list[tuple[int, int]](), list[tuple[slice, int, Remake]]()
        reads = [(slot, view) for slot, (_, view) in zip(slots, runner.reads, strict=True)]
        for source, words in zip(launch.sources, relaunch.places, strict=True):
            (slot, view), storage, item = reads[source], storages[source], self._items[slots[source]]
            if slot in self._fixed:
                continue
            if self._unchecked and slot == self._unchecked[0]:
                addresses += zip(range(words.start, words.start + 3), range(-3, 0), strict=True)
            elif not storage.tree and type(item) is np.ndarray and address(storage.values) == address(item):
                addresses.append((words.start, slot))
            elif storage.tree and (relaunch.suits_only_these or not _stands_alone(source, reads, twins, trees)):
                return None
            else:
                remade.append((words, slot, _remake(item, view, storage, may_widen)))
        return moves.launching(relaunch, addresses, remade)

    def _result(self, form: ResultForm, slot: int) -> Callable[[Items], Any]:
        if form.is_as_made(self._items[slot]):
            return (lambda items: items[slot]) if form.shape else lambda items: items[slot][()]
        return lambda items: form.array(Storage(items[slot].shape, (), items[slot]), None, "scipy")


def _inspect(inspect: Callable[[int, Operand], None], tensor: int, slot: int, items: Items) -> None:
    inspect(tensor, operand_of(items[slot]))


def _remake(item: Any, view: View, storage: Storage, may_widen: bool) -> Remake:
    form, last = form_of(storage), storage.tree[-1] if storage.tree else None
    is_vector = view.form == "nonzeros" and type(item) is np.ndarray and item.ndim == 1
    is_free = not (may_widen or form.singles) and (not form.ones or (view.dtype.kind == "b" and not view.zero))
    if is_vector and is_free and item.dtype == view.dtype == storage.values.dtype and item.size < convert.SCANNED_WHOLE:
        return moves.sifting(view.zero)
    return moves.reading(view, form, last.longest if last and may_widen else None)


def _stands_alone(source: int, reads: Sequence[Any], twins: Sequence[int], trees: Sequence[int]) -> bool:
    """Whether the kernel takes this input for no other that merely happens to be like it."""
    alike = [n for n in range(len(reads)) if twins[n] == twins[source] or trees[n] == trees[source]]
    return all([reads[n] == reads[source] for n in alike])
