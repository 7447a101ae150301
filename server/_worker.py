"""A worker's main loop."""

import os
import pkgutil
import queue
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from optimizer import EinplanError
from server._channel import Channel
from server._limits import Limits, private_bytes
from server._problem import Problem, disk_failure

_IDLE_SECONDS = 5


class Setup(NamedTuple):
    tasks: str  # the class whose methods it runs, by name, so that it imports no other
    limits: Limits
    cluster: str | None = None
    niceness: int = 0


def _attempt(tasks: Any, name: str, arguments: tuple[Any, ...]) -> Any:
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
        detail = f"the work failed with an unexpected {type(error).__name__}; the server's log has more"
        return Problem(500, detail, traceback.format_exc())


def main() -> None:
    channel = Channel()
    setup: Setup = channel.receive()
    os.nice(setup.niceness)  # before the kernels' threads start: on Linux it holds only for threads made later
    tasks = pkgutil.resolve_name(setup.tasks)(setup, channel)
    channel.send("ready", None)
    limits, pid = setup.limits, os.getpid()
    most = private_bytes(pid) + limits.kept_bytes
    while True:
        with suppress(queue.Empty):
            name, arguments = channel.receive(_IDLE_SECONDS)
            channel.begin()
            channel.send("answer", _attempt(tasks, name, arguments))
        tasks.tidy((held := private_bytes(pid)) > limits.kept_bytes)
        if held > most and private_bytes(pid) > most:
            # Only a new process is rid of what a library leaks, as llvmlite does in each compile. The pool starts one.
            os._exit(0)
