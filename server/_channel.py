"""A worker's end of the pipes to its server, which are its standard input and output."""

import os
import pickle
import queue
import struct
import sys
import threading
from typing import Any

from server._problem import Problem

HEADER = struct.Struct("<Q")
_PROGRESS_STEP = 0.001
_MOST_SENT = 1 << 20


def frame(message: Any) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


class Channel:
    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a library prints must not be read as a message
        self._lock = threading.Lock()  # kernels report progress from their own threads
        self._reported = 0.0
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """The pipe closes when the server dies, however it dies, and no run may outlive it."""
        while header := sys.stdin.buffer.read(HEADER.size):
            self._inbox.put(sys.stdin.buffer.read(*HEADER.unpack(header)))
        os._exit(0)

    def receive(self, seconds: float | None = None) -> Any:
        """Raises `queue.Empty` if nothing comes in time."""
        return pickle.loads(self._inbox.get(timeout=seconds))

    def send(self, kind: str, value: Any) -> None:
        with self._lock:
            self._pipe.write(frame((kind, value)))
            self._pipe.flush()

    def begin(self) -> None:
        self._reported = 0.0
        self.send("progress", 0.0)

    def progress(self, done: float) -> None:
        """Never falls, even if the run starts again. It stays below 1, since the result is yet to be stored."""
        if self._reported + _PROGRESS_STEP <= done < 1:
            self._reported = done
            self.send("progress", done)

    def reserve(self, total: int) -> int:
        """Hold so many bytes of the data folder for this task. Returns the most that it could have."""
        self.send("question", total)
        if isinstance(room := self.receive(), Problem):
            raise room
        return room

    def write(self, data: Any) -> int:
        """As a stream, it carries a download."""
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _MOST_SENT):
            self.send("bytes", bytes(view[start : start + _MOST_SENT]))
        return len(view)
