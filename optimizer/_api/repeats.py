"""Lazy arrays that have been computed before, found by their traces without a look at their nodes."""

from collections.abc import Hashable, Sequence
from typing import Any

from optimizer._api.sources import Source
from optimizer._api.tensor import as_operands
from optimizer._frontend.lazy import Lazy
from optimizer._frontend.programs import array_of
from optimizer._frontend.tracing import leaves_of
from optimizer._logical.nodes import Input
from optimizer._logical.program import Program
from optimizer._planner import constants
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import Operand
from optimizer._tensors.summaries import buckets_for, frontiers_of

_MOST_CALLS = 64  # for each program; a search's frontier passes through about ten sizes


def key_of(expressions: Any, options: dict[str, Any]) -> tuple[Hashable, Sequence[Input]]:
    """Equal for lazy arrays with the same program, or None. With the leaves that may differ."""
    several = type(expressions) in (list, tuple)
    arrays = expressions if several else (expressions,)
    key: list[Hashable] = [array._trace if type(array) is Lazy else None for array in arrays]
    if None in key or "progress" in options or not all([type(x) in (str, int, float) for x in options.values()]):
        return None, ()
    leaves = leaves_of(arrays, key)
    sources = [id(leaf.source) for leaf in leaves]
    return (*key, several, *map(sources.index, sources), *options.items()), leaves


class Repeat:
    """A program of lazy arrays, with the calls that have been prepared for it."""

    def __init__(self, source: Source, program: Program, leaves: Sequence[Input], settings: Settings) -> None:
        places = {id(leaf.source): place for place, leaf in enumerate(leaves)}
        # A leaf that an operation made for itself holds a constant.
        self._origins: list[Any] = [
            places[id(leaf.source)] if id(leaf.source) in places else array_of(leaf) for leaf in source.leaves
        ]
        self.program, self._frontiers, self.settings = program, frontiers_of(program), settings
        self._calls: dict[Hashable, Any] = {}

    def arrays(self, leaves: Sequence[Input]) -> list[Any]:
        return [array_of(leaves[origin]) if type(origin) is int else origin for origin in self._origins]

    def operands(self, arrays: Sequence[Any]) -> list[Operand]:
        return as_operands(arrays, self.settings.limit, None, self.program.operands)

    def key(self, operands: Sequence[Operand]) -> Hashable:
        """An array may have changed its shape or type since it was made lazy."""
        kinds: list[Any] = [(type(x), x.shape, x.dtype, operands.index(x)) for x in operands]
        return constants.current(), *kinds, *buckets_for(self.program, operands, self._frontiers)

    def get(self, key: Hashable) -> Any:
        return self._calls.get(key)

    def put(self, key: Hashable, call: Any) -> None:
        if len(self._calls) < _MOST_CALLS:
            self._calls[key] = call
