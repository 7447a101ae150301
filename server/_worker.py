"""A worker's main loop, and the messages that it trades with its pool over standard input and output."""

import os
import pickle
import queue
import struct
import sys
import threading
import traceback
from typing import Any, NamedTuple

import psutil

from optimizer import EinplanError
from server._problem import Problem, disk_failure
from server._tasks import Tasks

HEADER = struct.Struct("<Q")
# The interpreter, its libraries and the compiled kernels, none of which a plan's memory counts.
_OVERHEAD_BYTES = 384 << 20


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int
    unpacked_bytes: int
    cluster: str | None
    niceness: int

    @property
    def kill_bytes(self) -> int:
        return self.memory_bytes + _OVERHEAD_BYTES


def frame(message: Any) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def private_bytes(pid: int) -> int:
    """Mapped tensors are left out, since the system can drop their pages."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _listen(inbox: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the server dies, however it dies, and no run may outlive it."""
    while header := sys.stdin.buffer.read(HEADER.size):
        inbox.put(sys.stdin.buffer.read(*HEADER.unpack(header)))
    os._exit(0)


def _attempt(tasks: Tasks, name: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(tasks, name)(*arguments)
    except Problem as problem:
        return problem
    except OSError as error:
        return disk_failure(error)
    except (EinplanError, MemoryError) as error:
        return Problem(422, str(error) or "the worker ran out of memory")
    except Exception as error:
        traceback.print_exc()
        return Problem(500, f"the work failed with an unexpected {type(error).__name__}; the server's log has more")


def main() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not be read as a message
    sending = threading.Lock()

    def send(kind: str, value: Any) -> None:
        with sending:
            pipe.write(frame((kind, value)))
            pipe.flush()

    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[inbox], daemon=True).start()
    limits: Limits = pickle.loads(inbox.get())
    tasks = Tasks(
        limits.seconds, limits.memory_bytes, limits.unpacked_bytes, limits.cluster, lambda done: send("progress", done)
    )
    os.nice(limits.niceness)
    send("ready", None)
    while True:
        try:
            message = inbox.get(timeout=5)
        except queue.Empty:
            tasks.mapped.drop_deleted()
            continue
        send("answer", _attempt(tasks, *pickle.loads(message)))
        tasks.mapped.drop_deleted()
        if private_bytes(os.getpid()) > limits.kill_bytes / 2:
            tasks.mapped.clear()
