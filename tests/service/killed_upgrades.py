"""Leaves copies of a version 1 folder whose upgrade was killed: one after each call that it makes into C."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from server import _catalog

_WRITING = ("execute", "write", "fsync", "replace", "open", "__exit__")


def upgrade_until(folder, calls):
    left = itertools.count(calls, -1)

    def count(_frame, event, function):
        if event == "c_return" and function.__name__ in _WRITING and not next(left):
            os.kill(os.getpid(), signal.SIGKILL)

    db = _catalog.connect(folder)
    db.execute("PRAGMA cache_size = 0")  # so that changes reach the file before their commit
    sys.setprofile(count)
    _catalog.upgrade(db, folder)
    os._exit(0)


def main(sample, into):
    for calls in itertools.count():
        folder = shutil.copytree(sample, Path(into, f"killed-{calls}"))
        if not (child := os.fork()):
            upgrade_until(folder, calls)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
