"""The bounded, thread-safe cache that holds plans, kernels and prepared calls."""

import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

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
