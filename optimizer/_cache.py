"""The bounded, thread-safe cache that holds plans, kernels and prepared calls, and attributes computed once."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from optimizer._interrupts import holding

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Evicts the oldest entry, so that a hit is one dictionary read and takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, Value] = {}
        self.get = self._entries.get
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def put(self, key: Hashable, value: Value) -> Value:
        with holding(self._lock):
            if len(self._entries) >= self._capacity:
                del self._entries[next(iter(self._entries))]
            self._entries[key] = value
        return value

    def clear(self) -> None:
        with holding(self._lock):
            self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Before Python 3.12 the standard one holds a lock for the whole class, which a forked child could inherit."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self._function = function

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._function.__name__, self._function(instance))
