"""Running a graph node by node, and letting go of each tensor after its last reader."""

import copy
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from optimizer._api.options import Options
from optimizer._api.trace import Trace
from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import format_bytes, require_bytes
from optimizer._plan.schedule import Schedule
from optimizer._programs.contraction import Contraction
from optimizer._programs.costs import Cost
from optimizer._programs.nodes import Node, Use, enters_sparse, in_order, last_reads
from optimizer._programs.values import Evaluator, Value, dense_value
from optimizer._runtime.progress import Meter, Portion
from optimizer._tensors.ingest import ingest
from optimizer._tensors.operand import Operand


class Ran(NamedTuple):
    """The measurements of one node. Only a contraction has a trace."""

    node: Node
    trace: Trace | None
    stored: int
    nnz: int
    seconds: float


class Outcome(NamedTuple):
    values: list[Any]  # for each output a `Value` or, where nothing else read it, the sparse array that einsum gave
    finite: bool  # every guarded node was


class Runner:
    def __init__(
        self, outputs: Sequence[Use], estimates: Mapping[Node, Cost], schedules: Mapping[Node, Schedule]
    ) -> None:
        self.outputs = outputs
        self.estimates = estimates
        self._nodes = in_order(outputs)
        self._released = last_reads(self._nodes, outputs)
        self._contractions = {n: Contraction(n, schedules.get(n)) for n in self._nodes if n.op == "contract"}
        self._unread = {node for node, _ in outputs} - {arg for node in self._nodes for arg, _ in node.args}
        self._seconds = sum(estimates[node].seconds for node in self._nodes) or 1.0

    def run(self, operands: Sequence[Operand], options: Options, meter: Meter | None, log: list[Ran] | None) -> Outcome:
        memory = _Memory(options.memory_limit_bytes)
        evaluator = Evaluator(memory.require)
        values: dict[Node, Any] = {}
        finite = True
        for node in self._nodes:
            if node.op == "input":
                values[node] = Value(_without_pydata(operands[node.source]), node.fill)
                continue
            if node.op == "constant":
                values[node] = dense_value(node.fill)
                continue
            started, trace = perf_counter(), None
            portion = meter and Portion(meter, self.estimates[node].seconds / self._seconds)
            if node.op == "contract":
                trace = None if log is None else Trace()
                factors = _factors(node, values, evaluator)
                own = options
                if portion or memory.limit:
                    room = memory.limit and memory.room()
                    own = options._replace(progress=portion and _reporting_to(portion), memory_limit_bytes=room)
                result = self._contractions[node].run(factors, own, trace)
                del factors
                as_it_is = node in self._unread and scipy.sparse.issparse(result)
                values[node] = result if as_it_is else value_of(result, node)
                del result
            else:
                values[node] = evaluator.evaluate(node, [values[arg] for arg, _ in node.args])
            if node.guarded:
                finite = finite and _is_finite(values[node])
            if log is not None:
                seconds, stored = perf_counter() - started, _stored(values[node])
                log.append(Ran(node, trace, stored.size, int(np.count_nonzero(stored)), seconds))
            for done in self._released[node]:
                del values[done]
            if memory.limit:
                memory.held = sum(_bytes(value) for held, value in values.items() if held.args)
            if portion:
                portion.finish()
        return Outcome([values[node] for node, _ in self.outputs], finite)


class _Memory:
    """What the program's intermediates hold, against the caller's limit."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.held = 0.0

    def room(self) -> float:
        assert self.limit is not None
        return max(self.limit - self.held, 1.0)

    def require(self, needed: float, what: str) -> None:
        if self.limit is not None and needed > self.room():
            raise MemoryLimitError(
                f"the program does not fit in {format_bytes(self.limit)} of memory: {what} needs "
                f"{format_bytes(needed)}, beside {format_bytes(self.held)} that is held; raise memory_limit_bytes"
            )
        self.held += needed
        require_bytes(needed, what)


def _reporting_to(portion: Portion) -> Callable[[float], None]:
    """einsum reports the fraction reached, and a portion takes the difference."""
    reached = 0.0

    def report(fraction: float) -> None:
        nonlocal reached
        portion.advance(fraction - reached)
        reached = fraction

    return report


def _factors(node: Node, values: Mapping[Node, Value], evaluator: Evaluator) -> list[Operand]:
    made: dict[Node, Operand] = {}
    for arg, _ in node.args:
        if arg not in made:
            as_stored = arg.kind == "dense" or enters_sparse(arg, node.name)
            made[arg] = (values[arg] if as_stored else dense_value(evaluator.densified(values[arg]))).operand
    return [made[arg] for arg, _ in node.args]


def value_of(result: Any, node: Node) -> Value:
    """What einsum gave for a contraction."""
    if node.kind == "dense":
        return dense_value(result)
    operand = ingest(result, "an intermediate")
    if operand.storage.values.dtype != node.dtype:  # SciPy has no float16
        operand = Operand(convert.cast(operand.storage, node.dtype), operand.order)
    return Value(operand, node.dtype.type(SEMIRINGS[node.name].zero))


def _without_pydata(operand: Operand) -> Operand:
    """Only the program's results take their type from the operands. The copy shares the converted layouts."""
    if operand.pydata:
        operand = copy.copy(operand)
        operand.pydata = False
    return operand


def _stored(value: Any) -> np.ndarray:
    return value.stored if isinstance(value, Value) else value.data


def _is_finite(value: Any) -> bool:
    fill = value.fill if isinstance(value, Value) else None
    return bool(np.isfinite(_stored(value)).all()) and (fill is None or bool(np.isfinite(fill)))


def _bytes(value: Any) -> int:
    if isinstance(value, Value):
        return value.operand.storage.nbytes
    indices = value.coords if value.format == "coo" else (value.indices, value.indptr)
    return sum(array.nbytes for array in (value.data, *indices))
