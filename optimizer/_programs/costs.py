"""What each node is expected to store and to cost. Contractions are priced by the planner."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

from optimizer._api.options import Options
from optimizer._api.planning import decide
from optimizer._errors import MemoryLimitError, PlanError
from optimizer._formats.levels import sparse_levels
from optimizer._frontend.subscripts import parse
from optimizer._logical.query import HUGE, Query, build_query
from optimizer._planner import constants
from optimizer._planner.contraction.problem import Request
from optimizer._programs.nodes import Node, Use, absorbing, enters_sparse, has_one_fill, in_order
from optimizer._stats.summary import Summary

# Passes of NumPy over one value, in units of a dense copy's cost.
_TRANSCENDENTAL = {"exp": 3, "log": 3, "power": 8}


class Cost(NamedTuple):
    nnz: float  # the values stored
    flops: float = 0.0
    seconds: float = 0.0


def cells(sizes: Iterable[int]) -> float:
    return float(min(math.prod(sizes), HUGE))


def letter(index: int) -> str:
    return (ascii_letters[8:26] + ascii_letters[:8] + ascii_letters[26:])[index] if index < 52 else chr(0xC0 + index)


@lru_cache(maxsize=1024)
def _subscripts(inputs: tuple[tuple[int, ...], ...], ndim: int) -> str:
    return ",".join("".join(map(letter, axes)) for axes in inputs) + "->" + "".join(map(letter, range(ndim)))


def subscripts_of(node: Node) -> str:
    return _subscripts(tuple([axes for _, axes in node.args]), node.ndim)


def query_of(node: Node) -> Query:
    return build_query(parse(subscripts_of(node)), [arg.shape for arg, _ in node.args])


def options_of(node: Node) -> dict[str, Any]:
    """What makes `einsum` compute a contraction."""
    output = "dense" if node.kind == "dense" else "sparse"
    return {"dtype": node.dtype, "casting": "unsafe", "semiring": node.name, "output": output}


def spread(node: Node, arg: Use, entries: float) -> float:
    """The cells of a map that so many entries of an argument reach."""
    return min(entries * cells(size for index, size in enumerate(node.sizes) if index not in arg.axes), HUGE)


class Costs:
    def __init__(self, summaries: Sequence[Summary], options: Options) -> None:
        self.options = options
        self.effort = 0  # spent on pricing so far, in contractions of two factors, which take about a millisecond
        self._inputs = summaries
        self._constants = constants.current()
        self._costs: dict[Node, Cost] = {}
        self._summaries: dict[tuple[Node, bool], Summary] = {}

    def of(self, node: Node) -> Cost:
        if node not in self._costs:
            for needed in in_order([node.whole], self._costs):
                self._costs[needed] = self._estimate(needed)
        return self._costs[node]

    def seconds(self, outputs: Iterable[Use]) -> float:
        """Of everything that the outputs need, counting a shared node once."""
        return sum(self.of(node).seconds for node in in_order(outputs))

    def summaries(self, node: Node) -> list[Summary]:
        """Of a contraction's factors. Those that are computed have only an estimated count."""
        return [self._summary(arg, enters_sparse(arg, node.name)) for arg, _ in node.args]

    def request(self, node: Node) -> Request:
        return self.options._replace(**options_of(node)).request([arg.dtype for arg, _ in node.args])

    def _summary(self, node: Node, sparse: bool) -> Summary:
        if node.op == "input":
            return self._inputs[node.source]
        if (node, sparse) not in self._summaries:
            nnz = math.ceil(min(self.of(node).nnz, 2**62)) if sparse else math.prod(node.shape)
            levels = sparse_levels(node.shape[0], node.ndim, nnz) if sparse else "d" * node.ndim
            self._summaries[node, sparse] = Summary(node.shape, nnz, node.dtype, node.whole.axes, levels)
        return self._summaries[node, sparse]

    def _estimate(self, node: Node) -> Cost:
        full, unit = cells(node.shape), self._constants
        if node.op == "input":
            return Cost(full if node.kind == "dense" else self._inputs[node.source].nnz)
        if node.op in ("constant", "fill"):
            return Cost(1)
        if node.op == "contract":
            return self._contraction(node)
        entries = [self.of(arg).nnz for arg, _ in node.args]
        if node.op == "fold":
            work, nnz = entries[0], min(entries[0], full)
            each = unit.value if node.args[0].node.kind == "dense" else unit.sort
        else:
            work, nnz, each = self._pointwise(
                node, [spread(node, *pair) for pair in zip(node.args, entries, strict=True)]
            )
        if node.kind == "dense":
            nnz = full
        return Cost(nnz, work, unit.step + work * each + nnz * node.dtype.itemsize * unit.fresh_byte)

    def _pointwise(self, node: Node, reached: Sequence[float]) -> tuple[float, float, float]:
        """The cells that are evaluated, those that are kept, and the seconds for each."""
        full, unit = cells(node.shape), self._constants
        each = unit.copy * _TRANSCENDENTAL.get(node.name, 0.5)
        patterns = list(node.args[:1]) if node.op == "mask" else absorbing(node.name, node.args)
        if not patterns and not has_one_fill(node.args):
            return full, full, each
        arrays = {arg: count for arg, count in zip(node.args, reached, strict=True) if arg.axes}
        each += sum(unit.far if arg.node.kind == "dense" else unit.sort for arg in arrays) - unit.sort
        shares = [min(arrays[arg] / (full or 1), 1.0) for arg in dict.fromkeys(patterns) or arrays]
        if not patterns:
            # Independent patterns: a union misses only the cells that both miss.
            union = full * (sum(shares) - (math.prod(shares) if len(shares) > 1 else 0))
            return union, union, each
        driver = max(patterns, key=lambda arg: len(arg.axes))
        return arrays[driver], full * math.prod(shares), each + unit.sort * (len(driver.axes) < node.ndim)

    def _contraction(self, node: Node) -> Cost:
        self.effort += 2 ** min(max(len(node.args) - 2, 0), 5)
        summaries, unit = self.summaries(node), self._constants
        request = self.request(node)
        try:
            # Most of what is priced never runs, and would push plans that do out of the cache.
            schedule = decide(query_of(node), summaries, request, cache=False)[0].executable.schedule
        except (PlanError, MemoryLimitError):  # raised again if no other form of the program avoids this node
            return Cost(cells(node.shape), HUGE, HUGE)
        densified = [arg for arg, _ in node.args if arg.kind == "filled" and not enters_sparse(arg, node.name)]
        seconds = schedule.seconds + unit.step + sum(cells(arg.shape) for arg in densified) * unit.copy
        if node.kind == "dense":
            return Cost(cells(node.shape), schedule.flops, seconds)
        nnz = schedule.steps[-1].estimate.nnz
        return Cost(nnz, schedule.flops, seconds + nnz * unit.transpose)
