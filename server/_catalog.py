"""The SQLite file that names the stored tensors and records the jobs. A commit here is what makes a change happen."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from optimizer import EinplanError
from server._layout import ARRAYS, CATALOG, Stored, tensor_folders, timestamp, write_record
from server._problem import disk_failure

T = TypeVar("T")
Statement = tuple[Any, ...]  # its text, then its values

# Covers the whole data folder: these tables, and the files of each tensor.
FORMAT_VERSION = 2
_VERSION_1 = (
    "CREATE TABLE IF NOT EXISTS tensors (name TEXT PRIMARY KEY, folder TEXT NOT NULL, summary TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS jobs (id TEXT PRIMARY KEY, document TEXT NOT NULL)",
)
_VERSION_2 = (
    "CREATE TABLE discarded (folder TEXT PRIMARY KEY)",
    # What the list of jobs shows. It is a table of its own, since reaching a column means reading those before it.
    "CREATE TABLE briefs (id TEXT PRIMARY KEY, document TEXT NOT NULL)",
    "INSERT INTO briefs SELECT id, json_remove(document, '$.result', '$.profile') FROM jobs ORDER BY rowid",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR


class Unreadable(EinplanError):
    """The catalog is missing, empty or damaged."""


def connect(data_dir: Path) -> sqlite3.Connection:
    """It holds a lock until it is closed, and so keeps a second server out. Nothing is changed."""
    path, has_tensors = data_dir / CATALOG, bool(tensor_folders(data_dir / ARRAYS))
    remedy = f"Nothing was deleted. Put the catalog back, or make a new one with: einplan check --rebuild {data_dir}"
    if has_tensors and not path.exists():
        raise Unreadable(f"{data_dir} holds tensors, but its {CATALOG} is missing. {remedy}")
    db = None
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; ROLLBACK;")
        if (version := version_of(db)) not in range(FORMAT_VERSION + 1):
            raise EinplanError(f"{data_dir} has format version {version}, but this release reads 1 to {FORMAT_VERSION}")
        if has_tensors and not version:
            raise Unreadable(f"{data_dir} holds tensors, but its {CATALOG} is empty. {remedy}")
        if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise Unreadable(f"{path} is damaged (it fails SQLite's check). {remedy}")
        if version:
            tensors_in(db, data_dir)
        return db
    except (OSError, sqlite3.Error, json.JSONDecodeError, EinplanError) as error:
        if db is not None:
            db.close()
        if isinstance(error, EinplanError):
            raise
        code = getattr(error, "sqlite_errorcode", None)
        if code in _DAMAGE or isinstance(error, json.JSONDecodeError):
            raise Unreadable(f"{path} is damaged ({error}). {remedy}") from None
        cause = "another server is using it" if code == sqlite3.SQLITE_BUSY else error
        raise EinplanError(f"the data folder {data_dir} cannot be opened: {cause}") from None


def version_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def tensors_in(db: sqlite3.Connection, data_dir: Path) -> list[Stored]:
    rows = db.execute("SELECT name, folder, summary FROM tensors").fetchall()
    return [Stored(name, data_dir.resolve() / ARRAYS / folder, json.loads(summary)) for name, folder, summary in rows]


def discarded_in(db: sqlite3.Connection, data_dir: Path) -> set[Path]:
    rows = db.execute("SELECT folder FROM discarded").fetchall() if version_of(db) > 1 else []
    return {data_dir.resolve() / ARRAYS / folder for (folder,) in rows}


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN")
    with db:
        yield


def upgrade(db: sqlite3.Connection, data_dir: Path) -> None:
    """Folders only gain a file, and the version changes in one commit at the end. So it may stop anywhere."""
    if version_of(db) == FORMAT_VERSION:
        return
    with transaction(db):
        for statement in _VERSION_1:
            db.execute(statement)
        for name, folder, summary in tensors_in(db, data_dir):
            written = min([path.stat().st_mtime for path in folder.glob("*.npy")], default=None)
            summary |= {"named": [False] * len(summary["shape"]), "stored_at": timestamp(written)}
            if folder.is_dir():
                write_record(folder, name, summary)
            db.execute("UPDATE tensors SET summary = ? WHERE name = ?", (json.dumps(summary), name))
        for statement in _VERSION_2:
            db.execute(statement)


class Catalog:
    """Its work takes effect in the order of the calls, off the event loop."""

    def __init__(self, data_dir: Path) -> None:
        self._db = connect(data_dir)
        try:
            upgrade(self._db, data_dir)
        except (OSError, sqlite3.Error) as error:
            raise EinplanError(f"the data folder {data_dir} cannot be brought to the current format: {error}") from None
        self._thread = ThreadPoolExecutor(1)

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, self._db))

    async def query(self, statement: str, *values: Any) -> list[Any]:
        return await self.call(lambda db: db.execute(statement, values).fetchall())

    async def change(self, statements: Sequence[Statement]) -> None:
        """All of them, or none."""

        def work(db: sqlite3.Connection) -> None:
            with transaction(db):
                for statement, *values in statements:
                    db.execute(statement, values)

        try:
            await self.call(work)
        except sqlite3.OperationalError as error:
            raise disk_failure(error) from None


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """A commit cannot be called back, so a cancellation that arrives during one is too late, and is dropped."""
    task = asyncio.create_task(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(task)
    return task.result()
