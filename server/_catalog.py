"""The SQLite file that names the stored tensors and records the jobs. A commit here is what makes a change happen."""

import asyncio
import sqlite3
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from optimizer import EinplanError
from server._problem import disk_failure

T = TypeVar("T")

# Covers the whole data folder: these tables, and the files that `_arrays` writes.
FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS tensors (name TEXT PRIMARY KEY, folder TEXT NOT NULL, summary TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS jobs (id TEXT PRIMARY KEY, document TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Catalog:
    def __init__(self, data_dir: Path) -> None:
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(data_dir / "catalog.sqlite", 1, isolation_level=None, check_same_thread=False)
            # The lock is held until the process ends, and so keeps a second server out.
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL;")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) not in (0, FORMAT_VERSION):
                raise EinplanError(f"{data_dir} has format version {version}, but this release reads {FORMAT_VERSION}")
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            cause = "another server is using it" if busy else error
            raise EinplanError(f"the data folder {data_dir} cannot be opened: {cause}") from None
        self._thread = ThreadPoolExecutor(1)

    async def execute(self, statement: str, *values: Any) -> list[Any]:
        """Statements take effect in the order of the calls, off the event loop."""
        try:
            return await asyncio.wrap_future(
                self._thread.submit(lambda: self._db.execute(statement, values).fetchall())
            )
        except sqlite3.OperationalError as error:
            raise disk_failure(error) from None


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """A commit cannot be called back, so a cancellation that arrives during one is too late, and is dropped."""
    task = asyncio.create_task(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(task)
    return task.result()
