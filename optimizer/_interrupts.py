"""Cleaning up in a way that Ctrl-C cannot skip.

CPython runs a signal's handler on the main thread: on entering a Python function, on jumping back in a loop, and after
a call returns. So a `finally` block is certain to get as far as the end of its first call, if that is a C function.
"""

import ctypes
from _thread import RLock
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, TypeVar

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

# `next` in the shape of an `__exit__`: it ignores three more arguments, and returns None when the generator ends.
_resume = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.py_object] * 4)(("PyIter_Next", ctypes.pythonapi))


class _Scope(Generic[Value]):
    def __init__(self, generator: Generator[Value, None, None]) -> None:
        self._generator = generator

    def __enter__(self) -> Value:
        try:
            return next(self._generator)
        except BaseException:
            self._generator.close()
            raise

    @property
    def __exit__(self) -> Any:
        """`with` fetches it before entering. A method could be interrupted before its first line."""
        return partial(_resume, self._generator)


def always_exits(
    function: Callable[Arguments, Generator[Value, None, None]],
) -> Callable[Arguments, AbstractContextManager[Value]]:
    """Like `contextmanager`, but no interrupt can leave the generator suspended.

    The generator does not see the body's exception. The result is for `with` statements only, not for an `ExitStack`.
    """

    @wraps(function)
    def scope(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        return _Scope(function(*arguments, **keywords))

    return scope


@always_exits
def holding(lock: RLock, blocking: bool = True) -> Generator[bool, None, None]:
    """Gives whether it has the lock. On Python 3.14, a plain `with lock` can be interrupted once it has taken it."""
    try:
        yield lock.acquire(blocking)
    finally:
        try:  # noqa: SIM105, since `suppress` would be a call before the release
            lock.release()
        except RuntimeError:  # this thread never got it
            pass
