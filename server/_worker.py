"""A worker's main loop, and the messages that it trades with its pool over standard input and output."""

import os
import pickle
import queue
import struct
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from optimizer import EinplanError
from server._limits import Limits, private_bytes
from server._problem import Problem, disk_failure
from server._tasks import Tasks

HEADER = struct.Struct("<Q")
_PROGRESS_STEP = 0.001
_IDLE_SECONDS = 5


class Setup(NamedTuple):
    limits: Limits
    cluster: str | None = None
    niceness: int = 0


def frame(message: Any) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


class _Outbox:
    """Kernels report progress from their own threads."""

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a library prints must not be read as a message
        self._lock = threading.Lock()
        self._reported = 0.0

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


def _listen(inbox: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the server dies, however it dies, and no run may outlive it."""
    while header := sys.stdin.buffer.read(HEADER.size):
        inbox.put(sys.stdin.buffer.read(*HEADER.unpack(header)))
    os._exit(0)


def _attempt(tasks: Tasks, name: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(tasks, name)(*arguments)
    except Problem as problem:
        return problem
    except ConnectionError as error:  # to the cluster
        return Problem(503, str(error))
    except OSError as error:
        return disk_failure(error)
    except (EinplanError, MemoryError) as error:
        detail = str(error).replace("write the result to a file with out=", "store the result with save_as")
        return Problem(422, detail or "the worker ran out of memory")
    except Exception as error:
        traceback.print_exc()
        return Problem(500, f"the work failed with an unexpected {type(error).__name__}; the server's log has more")


def main() -> None:
    outbox = _Outbox()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[inbox], daemon=True).start()
    setup: Setup = pickle.loads(inbox.get())
    tasks = Tasks(setup.limits, setup.cluster, outbox.progress)
    os.nice(setup.niceness)
    outbox.send("ready", None)
    while True:
        with suppress(queue.Empty):
            message = inbox.get(timeout=_IDLE_SECONDS)
            outbox.begin()
            outbox.send("answer", _attempt(tasks, *pickle.loads(message)))
        tasks.mapped.drop_deleted()
        if private_bytes(os.getpid()) > setup.limits.kept_bytes:
            tasks.mapped.clear()
