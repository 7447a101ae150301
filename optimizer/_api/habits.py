"""Calls that keep coming with operands that look the same, and the replays that then serve them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from optimizer._api.tensor import Tensor
from optimizer._cache import Cache
from optimizer._logical.program import Program
from optimizer._machine import ALLOWANCE
from optimizer._runtime.replay.moves import Items, Replay
from optimizer._runtime.task import Settings
from optimizer._tensors.operand import count_nonzeros
from optimizer._tensors.summaries import watched_in

# A replay is tried after so many calls without one, and then after twice as many, up to the longest wait.
_SHORTEST_WAIT, _LONGEST_WAIT = 4, 64
_FORMATS = ("csr", "csc", "bsr", "coo")
_MOST_BUCKETS = 128
# The place of a dense vector whose number of nonzeros decides the plan, and its zero.
Watched = Sequence[tuple[int, float]]


def looks_of(arrays: Sequence[Any]) -> tuple[tuple[Hashable, ...] | None, Items]:
    """All that a replay depends on but for the values, if these arrays can have one. With its items."""
    looks: list[Any] = []
    items: Items = []
    firsts: dict[int, int] = {}
    for array in arrays:
        kind = type(array)
        if kind is np.ndarray:
            looks += array.shape, array.dtype, array.strides, array.flags.aligned
        elif kind is Tensor:
            looks.append(array._token)
            array = array._operand
        elif kind.__module__.startswith("scipy.sparse.") and (form := getattr(array, "format", None)) in _FORMATS:
            looks += kind, array.shape
            for part in (*array.coords, array.data) if form == "coo" else (array.indptr, array.indices, array.data):
                if type(part) is not np.ndarray:
                    return None, items
                looks += part.shape, part.dtype, part.strides, part.flags.aligned
        else:
            return None, items
        looks.append(firsts.setdefault(id(array), len(items)))
        items.append(array)
    return tuple(looks), items


class _Habit:
    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self.replays: dict[Hashable, Replay] = {}
        self.calls: dict[Hashable, int] = {}  # that have gone without one

    def bucket(self, items: Items) -> Hashable:
        return tuple([count_nonzeros(items[place], zero).bit_length() for place, zero in self.watched])


# A key holds the operands' looks, and all else that decides what a call computes.
HABITS: Cache[_Habit] = Cache(512)


def hashable(key: Any) -> Hashable:
    """None if it is not, as with a path that is given as a list."""
    try:
        hash(key)
    except TypeError:
        return None
    return key


def replayed(key: Hashable, items: Items) -> Any:
    """The results, or None if the call has to be made in full."""
    habit = HABITS.get(key)
    # A run under a limit may call back into its caller, and conversions then give other layouts.
    if habit is None or not habit.replays or ALLOWANCE.get():
        return None
    bucket = habit.bucket(items) if habit.watched else ()
    if (replay := habit.replays.get(bucket)) is None:
        return None
    if (results := replay.run(items[:])) is None:
        habit.replays.pop(bucket, None)
    return results


def note_call(
    key: Hashable, items: Items, call: Any, operands: Sequence[Any], settings: Settings, program: Program | str | None
) -> None:
    """It has been made in full. An einsum may give its semiring for its program, and a held plan None."""
    if settings.limit is not None or settings.client is not None or not settings.cache or not hasattr(call, "replay"):
        return
    if (habit := HABITS.get(key)) is None:
        watched = [] if program is None else watched_in(program, operands)
        habit = HABITS.put(key, _Habit([each for each in watched if type(items[each[0]]) is np.ndarray]))
    bucket = habit.bucket(items) if habit.watched else ()
    if bucket in habit.calls or len(habit.calls) < _MOST_BUCKETS:
        calls = habit.calls[bucket] = habit.calls.get(bucket, 0) + 1
        is_due = calls % _LONGEST_WAIT == 0 or (calls >= _SHORTEST_WAIT and calls.bit_count() == 1)
        if is_due and (replay := call.replay(items, operands, settings)):
            habit.replays[bucket] = replay
