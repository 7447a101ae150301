"""A call on a network: its small steps are done on the spot, as a compiler folds constants, and the rest is planned."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._formats.storage import Storage
from optimizer._logical.program import Program, of_query
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS, arithmetic_of
from optimizer._machine import Allowance, allowing, forget
from optimizer._plan.request import Request
from optimizer._runtime.background import has_orders
from optimizer._runtime.call import Call
from optimizer._runtime.network.pairs import Dense
from optimizer._runtime.network.walk import Walk, moves_of
from optimizer._runtime.planner import Planner
from optimizer._runtime.task import Settings, metered
from optimizer._tensors.operand import Operand, View

_FEWEST_OPERANDS = 6
# A sparse operand of up to this many cells, such as a clause, is quicker to use as a dense one.
_FEW_CELLS = 256
# Zeros are looked for only in operands of up to this many cells, and only if the steps would take this many seconds.
_SCANNED_CELLS = 1 << 12
_WORTH_SCANNING = 1e-3
_SCAN_SECONDS = 50e-9  # the steps must take this long for each cell of the larger operands, which must be finite
_PLANNING_SECONDS = 2e-3  # for each step of the whole
_STEP_SECONDS = 15e-6  # to start a planned step
_TRIAL_CALLS = 4
_LEAST_LIMIT = 1e6  # in bytes; the smallest steps' tensors are not counted


def is_network(program: Program, operands: Sequence[Operand], request: Request) -> bool:
    return (
        program.query is not None
        and len(operands) >= _FEWEST_OPERANDS
        and 0 not in program.query.sizes
        and program.result_types()[0][1].char != "e"  # its parts are kept in single precision
        and not program.returns_sparse(request.output)[0]
        and not any([operand.sparse and math.prod(operand.shape) > _FEW_CELLS for operand in operands])
    )


class NetworkCall:
    def __init__(self, planner: Planner, program: Program, request: Request) -> None:
        assert program.query is not None
        self._planner, self._program, self._query, self._request = planner, program, program.query, request
        self._arithmetic = arithmetic_of(program.semiring, program.result_types()[0][1].name)
        self._moves = moves_of(program.query, planner.tree(program.query), self._arithmetic)
        self._seconds = sum([move.seconds for move in self._moves])
        self._calls: dict[str, Call] = {}
        self._walks, self._trials = (
            list[float](),
            list[float](),
        )  # each call's seconds, until the choice is made
        self._is_planned: bool | None = None

    def run(self, operands: Sequence[Operand], settings: Settings, recorder: None = None) -> Any:
        return metered(partial(self._run, operands), settings)

    def _run(self, operands: Sequence[Operand], settings: Settings) -> Any:
        started, is_trial = perf_counter(), self._is_trial(operands, settings)
        walks = not (self._is_planned or is_trial) and (settings.limit or math.inf) > _LEAST_LIMIT
        if not walks or (result := self._walked(operands, settings)) is None:
            result = self._whole(operands, settings).run(operands, settings._replace(repeated=is_trial))
        if self._is_planned is None and not (is_trial and has_orders()):
            (self._trials if is_trial else self._walks).append(perf_counter() - started)
        return result

    def _is_trial(self, operands: Sequence[Operand], settings: Settings) -> bool:
        """Once the walks have paid for a plan of the whole, one that promises well is tried. The quicker stays."""
        if self._is_planned is not None or len(self._walks) < _TRIAL_CALLS:
            return False
        best, steps = min(self._walks), len(self._moves)
        if len(self._trials) >= _TRIAL_CALLS:
            self._is_planned = min(self._trials) < best
        elif best < steps * _STEP_SECONDS:
            self._is_planned = False
        elif sum(self._walks) > steps * _PLANNING_SECONDS:
            try:
                if self._whole(operands, settings).schedule.seconds < best:
                    return True
            except MemoryLimitError as error:
                forget(error)
            self._is_planned = False
        return False

    def _whole(self, operands: Sequence[Operand], settings: Settings) -> Call:
        return self._planned("whole", lambda: (self._program, self._request), operands, settings)

    def _walked(self, operands: Sequence[Operand], settings: Settings) -> Any:
        """None if only a plan of the whole gives the right answer, or the right refusal."""
        semiring, has_sparse = self._arithmetic.semiring, any([operand.sparse for operand in operands])
        for uses_zeros in (True, False):
            try:
                with allowing(Allowance(settings.limit) if settings.limit else None), np.errstate(all="ignore"):
                    inputs = list(map(self._read, operands, self._query.inputs))
                    if SEMIRINGS[self._program.semiring].domain == "nonnegative" and any(
                        [(x < 0).any() for x, _ in inputs]
                    ):
                        return None
                    walk = Walk(inputs, self._query.sizes, self._arithmetic)
                    left = walk.run(self._moves, settings, uses_zeros and self._has_zeros(inputs))
                    tensors = {number: walk.dense(tensor) for number, tensor in walk.tensors.items()}
                break
            except MemoryLimitError as error:
                forget(error)
                if settings.gauge:
                    settings.gauge.restart()
        else:
            return None
        if left:
            limit = settings.limit and max(settings.limit - walk.held_bytes(), 1.0)
            try:
                return None if has_sparse else self._finished(tensors, left, settings._replace(limit=limit))
            except MemoryLimitError as error:
                if settings.limit is None:
                    raise
                forget(error)  # a plan of the whole can also cut what was done here
                return None
        ((array, axes),) = tensors.values()
        result = np.asarray(array).transpose([axes.index(index) for index in self._query.output])
        # An entry that is not stored contributes nothing, even against inf. The zero that stands for it gives NaN.
        return None if has_sparse and semiring.domain != "bools" and np.isnan(result).any() else result[()]

    def _read(self, operand: Operand, axes: tuple[int, ...]) -> Dense:
        (semiring, dtype), values = self._arithmetic, operand.storage.values
        if not operand.sparse and values.dtype == dtype and len(set(axes)) == len(axes):
            return values, axes
        order = tuple(dict.fromkeys(axes))
        return convert.densify(operand.read(View(tuple(map(order.index, axes)), dtype)), semiring.zero), order

    def _has_zeros(self, inputs: Sequence[Dense]) -> bool:
        """Whether there are any, and they can be left out: a zero times inf or NaN is not zero."""
        zero = self._arithmetic.semiring.zero
        small = [array for array, _ in inputs if array.size <= _SCANNED_CELLS]
        if self._seconds < _WORTH_SCANNING or not small or not ((values := np.concatenate(small, None)) == zero).any():
            return False
        large = [array for array, _ in inputs if array.size > _SCANNED_CELLS]
        if sum([array.size for array in large]) * _SCAN_SECONDS > self._seconds:
            return False
        return all([(np.isfinite(array) | (array == zero)).all() for array in (values, *large)])

    def _finished(self, tensors: dict[int, Dense], left: Sequence[int], settings: Settings) -> Any:
        """Each tensor is given to the plan with its axes in ascending order, however they lie in memory."""
        listed = [(np.asarray(array).transpose(np.argsort(axes)), sorted(axes)) for array, axes in tensors.values()]
        operands = [Operand(Storage(array.shape, (), array)) for array, _ in listed]

        def rest() -> tuple[Program, Request]:
            whole, first = self._query, len(self._query.inputs)
            indices = {index: n for n, index in enumerate(dict.fromkeys([x for _, axes in listed for x in axes]))}
            numbers = {tensor: n for n, tensor in enumerate([*tensors, *[first + number for number in left]])}
            query = Query(
                tuple([tuple([indices[index] for index in axes]) for _, axes in listed]),
                tuple([indices[index] for index in whole.output]),
                whole.shape(indices),
                tuple([whole.labels[index] for index in indices]),
            )
            groups = tuple([tuple([numbers[tensor] for tensor in self._moves[number].inputs]) for number in left])
            signatures = [operand.signature for operand in operands]
            program = of_query(query, signatures, self._arithmetic.dtype, SEMIRINGS[self._program.semiring])
            return program, self._request._replace(groups=groups)

        return self._planned("rest", rest, operands, settings).run(operands, settings)

    def _planned(
        self, name: str, task: Callable[[], tuple[Program, Request]], operands: Sequence[Operand], settings: Settings
    ) -> Call:
        if name not in self._calls:
            program, request = task()
            self._calls[name] = Call.prepare(self._planner, program, operands, request, settings, None)
        return self._calls[name]
