"""A program made ready to run again and again, and what is done around a run for its answer to be right."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from optimizer._api.options import Options
from optimizer._api.tensor import looks_at_zeros
from optimizer._cache import Cache
from optimizer._errors import MemoryLimitError
from optimizer._planner import constants
from optimizer._programs.choosing import choose
from optimizer._programs.contraction import size_class
from optimizer._programs.costs import Costs
from optimizer._programs.listing import name_of
from optimizer._programs.nodes import in_order
from optimizer._programs.program import Program, Signature
from optimizer._programs.results import exported
from optimizer._programs.running import Ran, Runner
from optimizer._runtime.progress import Meter
from optimizer._runtime.task import Recorder
from optimizer._tensors.operand import Operand


@dataclass(slots=True)
class Log(Recorder):
    """What ran, for a profile. `phases` holds only the time outside the nodes."""

    runner: Runner | None = None
    ran: list[Ran] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Prepared:
    def __init__(self, program: Program, runner: Runner) -> None:
        self._program = program
        self._runner = runner
        self._careful: Runner | None = None

    def run(self, operands: Sequence[Operand], options: Options, log: Log | None) -> Any:
        meter = options.progress and Meter(options.progress)
        if meter:
            meter.advance(0.0)
        runner, ran = self._runner, None if log is None else log.ran
        outcome = runner.run(operands, options, meter, ran)
        if not outcome.finite:
            if meter:
                meter.restart()
            again: list[Ran] | None = None if log is None else []
            try:
                careful = self._careful = self._careful or _runner(self._program, operands, options, log, careful=True)
                outcome, runner, ran = careful.run(operands, options, meter, again), careful, again
                note = "a rewritten sum met inf or NaN, so the program ran again with its sums as written"
            except MemoryLimitError as error:
                note = (
                    "a rewritten sum met inf or NaN, and the program does not fit in memory as written "
                    f"({error}), so the result may hold NaN in place of an infinity"
                )
                warnings.warn(note, RuntimeWarning, stacklevel=4)
            if log:
                log.notes.append(note)
        started = perf_counter()
        pydata = any([operand.pydata for operand in operands])
        result = exported(self._program, runner.outputs, outcome.values, options.output, pydata)
        if log:
            log.runner, log.ran = runner, ran or []
            log.phases["conversion"] += perf_counter() - started
        if meter:
            meter.finish()
        return result


PROGRAMS: Cache[Prepared] = Cache(256)


def signatures_of(operands: Sequence[Operand]) -> tuple[Signature, ...]:
    return tuple([Signature(o.shape, name_of(o.dtype), o.sparse) for o in operands])


def prepare(program: Program, operands: Sequence[Operand], options: Options, log: Log | None) -> Prepared:
    settings = options.settings()
    buckets = [size_class(operand) if len(operand.shape) < 2 else operand.bucket(False) for operand in operands]
    choices = options.scheduler, options.estimator, settings.threads, settings.limit
    key = program, choices, constants.current(), *buckets, *map(operands.index, operands)
    prepared = PROGRAMS.get(key) if settings.cache else None
    if prepared is None:
        prepared = Prepared(program, _runner(program, operands, options, log, careful=False))
        if settings.cache:
            PROGRAMS.put(key, prepared)
    return prepared


def _runner(program: Program, operands: Sequence[Operand], options: Options, log: Log | None, careful: bool) -> Runner:
    started = perf_counter()
    count_zeros = looks_at_zeros(operands)
    costs = Costs([operand.summary(count_zeros) for operand in operands], options)
    outputs = choose(program.listing, costs, careful)
    runner = Runner(outputs, {node: costs.of(node) for node in in_order(outputs)}, {})
    if log:
        log.phases["planning"] += perf_counter() - started
    return runner
