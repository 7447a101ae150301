"""An einsum on SciPy matrices that reads them as they lie where it can, and otherwise checks and unpacks them."""

from collections.abc import Callable, Sequence
from typing import Any

from optimizer._api.blocks import BlockedCall
from optimizer._api.options import Options
from optimizer._api.sources import source_of
from optimizer._logical.listing import name_of
from optimizer._logical.program import Signature
from optimizer._runtime.replay.moves import Items, Replay
from optimizer._runtime.task import Settings
from optimizer._runtime.unchecked import UncheckedCall
from optimizer._tensors.checks import value_type
from optimizer._tensors.operand import Operand
from optimizer._tensors.raw import RawMatrix
from optimizer._tensors.unpacking import blocks_of

Given = Operand | RawMatrix
# After the kernel has refused a matrix, so many calls go straight to the checks. Unsorted rows tend to come again.
_WARY_CALLS = 16


def may_lie_in_place(operands: Sequence[Given]) -> bool:
    return any([isinstance(operand, RawMatrix) or getattr(operand, "blocks", None) for operand in operands])


def all_checked(given: Sequence[Any]) -> list[Operand]:
    """A matrix that is given twice stays one operand."""
    checked = {operand: operand.checked() for operand in dict.fromkeys(given) if type(operand) is RawMatrix}
    return [checked.get(operand, operand) for operand in given]


class InPlaceCall:
    def __init__(self, subscripts: Any, options: Options, find: Callable[[Sequence[Operand]], Any]) -> None:
        """`find` gives the call for checked operands."""
        self._subscripts, self._options, self._find = subscripts, options, find
        self._blocked: BlockedCall | None = None
        self._may_split = True
        self._unchecked: UncheckedCall | None = None
        self._wary = 0

    def run(self, given: Sequence[Any], settings: Settings) -> Any:
        raw = [place for place, operand in enumerate(given) if type(operand) is RawMatrix]
        if self._unchecked and not self._wary and (matrix := given[raw[0]].unchecked()):
            result = self._unchecked.run([*given[: raw[0]], matrix, *given[raw[0] + 1 :]], settings)
            if result is not None:
                return result
            self._wary = _WARY_CALLS
        elif (result := self._in_blocks(given, settings)) is not None:
            return result
        self._wary = max(self._wary - 1, 0)
        operands = all_checked(given)
        call = self._find(operands)
        result = call.run(operands, settings)
        if len(raw) == 1 and self._unchecked is None and settings.backend != "reference":
            settled = call.settled() if hasattr(call, "settled") else None
            if settled and (matrix := given[raw[0]].unchecked()):
                self._unchecked = UncheckedCall.of(settled, raw[0], matrix.order)
        return result

    def replay(self, items: Items, given: Sequence[Any], settings: Settings) -> Replay | None:
        if self._blocked:
            blocks = _blocks_in(given)
            return self._blocked.replay(items, blocks, settings) if blocks else None
        if self._unchecked is None:
            call = self._find(operands := all_checked(given))
            return call.replay(items, operands, settings) if hasattr(call, "replay") else None
        raw: list[Any] = [x.unchecked() if type(x) is RawMatrix else x for x in given]
        return None if self._wary or None in raw else self._unchecked.replay(items, raw, settings)

    def _in_blocks(self, given: Sequence[Any], settings: Settings) -> Any:
        if not self._may_split or not (operands := _blocks_in(given)):
            return None
        if self._blocked is None:
            source = source_of(self._subscripts, operands, {}, lift_numbers=True)
            program = source.program(list(map(_signature, given)), self._options.meaning, None)
            self._blocked = BlockedCall.of(program, operands, self._options)
            self._may_split = self._blocked is not None
        return self._blocked and self._blocked.run(operands, settings)


def _blocks_in(given: Sequence[Any]) -> list[Operand] | None:
    """None unless every sparse operand comes in blocks."""
    found = {x: blocks_of(x.array, x.name) if type(x) is RawMatrix else x.blocks for x in set(given) if x.sparse}
    return [found.get(operand) or operand for operand in given] if all(found.values()) else None


def _signature(operand: Given) -> Signature:
    if isinstance(operand, Operand):
        return operand.signature
    return Signature(operand.shape, name_of(value_type(operand.array.data, operand.name)), True)
