"""Running a plan that the user holds, on whatever operands of its shapes they bring."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.call import Call
from optimizer._api.destinations import checked_out, placed, run_into
from optimizer._api.options import Options, check_run_options
from optimizer._api.tensor import as_operands
from optimizer._api.trace import Trace
from optimizer._errors import ShapeError
from optimizer._logical.semirings import SEMIRINGS, result_dtype
from optimizer._plan.schedule import Schedule
from optimizer._planner.contraction.problem import Request
from optimizer._runtime.cluster.remote import client_of
from optimizer._runtime.executable import Executable
from optimizer._tensors.operand import Operand


class GivenPlan:
    def __init__(self, schedule: Schedule, options: Options) -> None:
        self._schedule = schedule
        self._options = options
        self._limit = options.settings().limit
        self._calls: dict[Any, Call] = {}

    def run(self, arrays: Sequence[Any], given: dict[str, Any], trace: Trace | None) -> Any:
        started = perf_counter()
        out, limit, options = None, self._limit, self._options
        if given:
            check_run_options(given)
            out = given.get("out")
            given = {name: value for name, value in given.items() if name != "out"}
            options = checked_out(out, options._replace(**given))
            limit = options.settings().limit
        operands = as_operands(arrays, limit, options.client)
        if trace:
            trace.phases["conversion"] += perf_counter() - started
        return run_into(out, self._call(operands, options, trace), operands, trace)

    def _call(self, operands: Sequence[Operand], options: Options, trace: Trace | None) -> Call:
        types = [(o.shape, o.dtype, o.sparse) for o in operands]
        key = (*types, *map(type, operands), options is self._options or repr(options))
        if (call := self._calls.get(key)) is not None:
            return call
        schedule, query = self._schedule, self._schedule.query
        settings = options._replace(client=client_of(operands, options.client)).settings()
        if len(operands) != len(query.inputs):
            raise ShapeError(f"the plan for {query} takes {len(query.inputs)} operands, but {len(operands)} were given")
        for number, (operand, axes) in enumerate(zip(operands, query.inputs, strict=True)):
            if operand.shape != query.shape(axes):
                raise ShapeError(
                    f"operand {number} has the shape {operand.shape}, but the plan is for {query.shape(axes)}"
                )

        semiring = SEMIRINGS[schedule.semiring]
        dtype = np.dtype(schedule.dtype)
        if not schedule.dtype_is_fixed:
            dtype = result_dtype([given_type for _, given_type, _ in types], semiring, None, "safe")
        elif [t.name for _, t, _ in types] != [operand.dtype for operand in schedule.operands]:
            result_dtype([t for _, t, _ in types], semiring, dtype, self._options.casting)
        request = Request(dtype, semiring, schedule.output, "cost", "auto", settings.threads, tuple(schedule.groups))
        if [sparse for _, _, sparse in types] != [operand.sparse for operand in schedule.operands]:
            if trace:
                trace.notes.append("the operands are not sparse where planned, so only the plan's order was kept")
            return placed(Call.prepare(query, operands, request, settings, trace))
        call = Call(Executable(replace(schedule, dtype=dtype.name)), request, settings, query, given=True)
        if settings.cache and settings.progress is settings.client is None and len(self._calls) < 64:
            self._calls[key] = call
        return placed(call)
