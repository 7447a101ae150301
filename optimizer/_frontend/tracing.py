"""Remembering what each operation on lazy arrays gave, so that a loop which writes its program anew builds nothing.

A lazy array has a *trace*, which stands for the operations that made it and the shapes and types of its leaves. An
operation that has been seen on the same traces is known to succeed, so its nodes are built only on demand.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from optimizer._cache import Cache
from optimizer._frontend.subscripts import Subscripts
from optimizer._logical.nodes import Input, Use

Operation = TypeVar("Operation", bound=Callable[..., Any])
# Each operation lists the leaves under it, so a longer list would make a long program's time quadratic.
_MOST_LEAVES = 64
# Equal values of these types are the same argument. Equal floats are not: zero has two signs.
_PLAIN = frozenset([int, bool, str, type(None), type(...), type, Subscripts])


class Trace:
    """Equal only to itself."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype


class Traced:
    """What a lazy array is made of."""

    __slots__ = ("_built", "_leaves", "_pending", "_trace", "dtype", "shape")
    _built: Use | None
    _leaves: tuple[Input, ...]
    _pending: tuple["_Pending", int] | None
    _trace: Trace | None
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def _use(self) -> Use:
        waiting = [self]
        while self._built is None:
            array = waiting[-1]
            pending, place = array._pending or (None, 0)
            if pending and (missing := [operand for operand in pending.operands if operand._built is None]):
                waiting += missing
                continue
            if pending:
                array._built, array._pending = pending.results()[place]._use, None
            elif array._built is None:
                array._built = array._leaves[0].whole
            waiting.pop()
        return self._built


class _Pending:
    __slots__ = ("_arguments", "_operation", "_results", "operands")

    def __init__(self, operation: Callable[..., Any], arguments: tuple[Any, ...], operands: Sequence[Traced]) -> None:
        self._operation, self._arguments, self.operands = operation, arguments, operands
        self._results: Any = None

    def results(self) -> Sequence[Traced]:
        if self._results is None:
            self._results = self._operation(*self._arguments)
        return self._results if type(self._results) is tuple else (self._results,)


# By an operation and its arguments: the class of its results, their traces, and whether they come as a tuple.
_TRACES: Cache[tuple[Any, Sequence[Trace], bool]] = Cache(4096)


def as_leaf(array: Traced, leaf: Input) -> Any:
    """Gives its trace to the lazy array of an operand or a constant."""
    own = leaf.fill.tobytes() if leaf.source is None else leaf.kind, leaf.name
    key = array.shape, array.dtype, leaf.sizes, own
    found = _TRACES.get(key) or _TRACES.put(key, (None, [Trace(array.shape, array.dtype)], False))
    array._trace, array._leaves = found[1][0], (leaf,) * (leaf.source is not None)
    return array


def traced(operation: Operation) -> Operation:
    """For a function that takes its arguments by position, and whose result follows from them alone."""

    @wraps(operation)
    def recall(*arguments: Any) -> Any:
        key: list[Hashable] = [operation]
        operands: list[Traced] = []
        if not _describe(arguments, key, operands) or len(leaves := leaves_of(operands, key)) > _MOST_LEAVES:
            return operation(*arguments)
        found, pending = _TRACES.get(known := tuple(key)), _Pending(operation, arguments, operands)
        if found is None:
            made = pending.results()
            if not (made and all([isinstance(each, Traced) for each in made])):
                return pending._results
            traces = [Trace(each.shape, each.dtype) for each in made]
            found = _TRACES.put(known, (type(made[0]), traces, made is pending._results))
        kind, results = found[0], []
        for place, trace in enumerate(found[1]):
            array = object.__new__(kind)
            array._built, array._pending, array._trace, array._leaves = None, (pending, place), trace, leaves
            array.shape, array.dtype = trace.shape, trace.dtype
            results.append(array)
        return tuple(results) if found[2] else results[0]

    return cast(Operation, recall)


def leaves_of(arrays: Sequence[Traced], key: list[Hashable]) -> tuple[Input, ...]:
    """Each once. Which of them the arrays share is added to the key."""
    if len(arrays) == 1:
        return arrays[0]._leaves
    listed = [leaf for array in arrays for leaf in array._leaves]
    firsts: dict[Input, int] = {}
    key += map(firsts.setdefault, listed, range(len(listed)))
    return tuple(firsts)


def _describe(arguments: tuple[Any, ...], key: list[Any], operands: list[Traced]) -> bool:
    """False if one of them may change, or has no trace."""
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            key += kind, argument
        elif isinstance(argument, Traced):
            if argument._trace is None:
                return False
            key.append(argument._trace)
            operands.append(argument)
        elif kind is tuple or kind is slice:
            parts = argument if kind is tuple else (argument.start, argument.stop, argument.step)
            key += kind, len(parts)
            if not _describe(parts, key, operands):
                return False
        elif kind is float:
            key += kind, repr(argument)
        elif isinstance(argument, complex | np.number | np.bool_):
            key += kind, np.asarray(argument).tobytes()
        elif isinstance(argument, np.dtype):
            key += kind, argument
        else:
            return False
    return True
