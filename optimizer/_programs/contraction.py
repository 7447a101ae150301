"""A program's contractions, each run as `einsum` runs it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from optimizer._api.call import Call
from optimizer._api.destinations import placed
from optimizer._api.options import Options
from optimizer._api.trace import Trace
from optimizer._formats import convert
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.schedule import Schedule
from optimizer._programs.costs import options_of, query_of
from optimizer._programs.nodes import Node
from optimizer._runtime.cluster.remote import RemoteOperand, client_of
from optimizer._runtime.executable import Executable
from optimizer._tensors.operand import Operand

# A dense vector with at most this share of entries that are not the semiring's zero is read as a sparse one.
_THIN = 0.25
_MOST_CALLS = 64


def size_class(operand: Operand) -> Hashable:
    """A frontier changes size on every iteration, so a sparse vector keeps its plan over a factor of 16."""
    if isinstance(operand, RemoteOperand):
        return "remote"
    if not operand.storage.tree:
        return None
    return operand.storage.values.size.bit_length() // (4 if len(operand.shape) == 1 else 1)


class Contraction:
    """Without a `schedule` to follow, it is planned when it runs, from the tensors that it then meets."""

    def __init__(self, node: Node, schedule: Schedule | None) -> None:
        self._node = node
        self._schedule = schedule
        self._query = query_of(node)
        self._calls: dict[Hashable, Call] = {}
        self._zero = SEMIRINGS[node.name].zero
        self._vectors = [n for n, (arg, _) in enumerate(node.args) if arg.ndim == 1 and arg.kind == "dense"]

    def run(self, operands: list[Operand], options: Options, trace: Trace | None) -> Any:
        if RemoteOperand in map(type, operands):
            options = options._replace(client=client_of(operands, options.client))
        elif self._schedule is None and options.scheduler != "default":
            for position in self._vectors:
                operands[position] = self._thinned(position, operands)
        if trace or not options.cache or options.progress or options.client or options.memory_limit_bytes:
            return placed(self._prepare(operands, options, trace)).run(operands, trace)
        key = options.backend, options.threads, *map(size_class, operands)
        call = self._calls.get(key)
        if call is None:
            call = self._prepare(operands, options, None)
            if len(self._calls) < _MOST_CALLS:
                self._calls[key] = call
        return call.run(operands)

    def _prepare(self, operands: Sequence[Operand], options: Options, trace: Trace | None) -> Call:
        options = options._replace(**options_of(self._node))
        request = options.request([operand.dtype for operand in operands])
        if self._schedule is None:
            return Call.prepare(self._query, operands, request, options.settings(), trace)
        request = request._replace(scheduler="cost", groups=tuple(self._schedule.groups))
        return Call(Executable(self._schedule), request, options.settings(), self._query, given=True)

    def _thinned(self, position: int, operands: Sequence[Operand]) -> Operand:
        """A vector that is mostly the semiring's zero, as a sparse one, if it then picks fibres of a sparse tensor."""
        vector, index = operands[position], self._node.args[position].axes[0]
        picks_fibres = any(
            len(operand.storage.tree) > 1 and (index in axes if operand.kept else index == axes[_root(operand)])
            for operand, (_, axes) in zip(operands, self._node.args, strict=True)
        )
        values = vector.storage.values
        if not picks_fibres or np.count_nonzero(values != self._zero) > _THIN * len(values):
            return vector
        # A zero that is stored turns an inf into NaN, and one that is dropped would not.
        if not all(operand.is_finite() for operand in operands if operand is not vector):
            return vector
        return Operand(convert.sparsify(vector.storage, self._zero))


def _root(operand: Operand) -> int:
    return operand.order[0] if operand.order else 0
