"""`einplan check`: verifying a data folder, and rebuilding its catalog from the tensors' own records."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from optimizer import EinplanError
from server import _arrays, _catalog
from server import _layout as layout
from server._layout import Stored
from server._problem import Problem

Say = Callable[[str], None]


def check(data_dir: Path, rebuild: bool, say: Say) -> bool:
    """Whether all is well, or has been put right. No tensor is ever deleted."""
    if not (data_dir / layout.ARRAYS).is_dir():
        raise EinplanError(f"{data_dir} is not a server's data folder: it has no folder {layout.ARRAYS!r}")
    try:
        db = _catalog.connect(data_dir)
    except _catalog.Unreadable as error:
        if not rebuild:
            say(str(error))
            return False
        db = _new_catalog(data_dir, say)
    with closing(db):
        if rebuild:
            _catalog.upgrade(db, data_dir)
            _rebuild(db, data_dir, say)
        tensors = _listed(db, data_dir)
        faults = [fault for stored in tensors if (fault := _fault_of(stored))]
        faults += [
            f"the catalog does not name {folder}; --rebuild takes it in, if it can be read"
            for folder in sorted(_unnamed(db, data_dir))
        ]
    for line in [*faults, f"{len(tensors)} tensor(s), {len(faults)} fault(s)"]:
        say(line)
    return not faults


def _listed(db: sqlite3.Connection, data_dir: Path) -> list[Stored]:
    """One whose renaming was cut short is still in its draft."""
    drafts = {layout.final(draft): draft for draft in layout.drafts(data_dir.resolve() / layout.ARRAYS)}
    tensors = _catalog.tensors_in(db, data_dir) if _catalog.version_of(db) else []
    return [stored._replace(folder=drafts.get(stored.folder, stored.folder)) for stored in tensors]


def _unnamed(db: sqlite3.Connection, data_dir: Path) -> set[Path]:
    known = {stored.folder for stored in _listed(db, data_dir)} | _catalog.discarded_in(db, data_dir)
    return layout.tensor_folders(data_dir.resolve() / layout.ARRAYS) - known


def _fault_of(stored: Stored) -> str | None:
    try:
        _arrays.verify(stored._replace(summary={"named": [False] * len(stored.summary["shape"])} | stored.summary))
    except Problem as problem:
        return problem.detail
    return None


def _new_catalog(data_dir: Path, say: Say) -> sqlite3.Connection:
    """The old one is kept, with its journal, since it may still give up its jobs."""
    suffix, salvaged = f".damaged-{secrets.token_hex(4)}", _named_only_by_the_catalog(data_dir)
    for old in (data_dir / layout.CATALOG, data_dir / f"{layout.CATALOG}-journal"):
        if old.exists():
            say(f"{old.name} is now {old.rename(old.with_name(old.name + suffix)).name}")
    with closing(sqlite3.connect(data_dir / layout.CATALOG, isolation_level=None)) as db:
        db.execute("CREATE TABLE tensors (name TEXT PRIMARY KEY, folder TEXT NOT NULL, summary TEXT NOT NULL)")
        db.executemany("REPLACE INTO tensors VALUES (?, ?, ?)", [stored.row for stored in salvaged])
        db.execute("PRAGMA user_version = 1")
    return _catalog.connect(data_dir)


def _named_only_by_the_catalog(data_dir: Path) -> list[Stored]:
    """Those of format version 1, if that part of a damaged catalog can still be read."""
    address = (data_dir / layout.CATALOG).resolve().as_uri() + "?mode=ro"
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(address, uri=True)) as db:
        return _catalog.tensors_in(db, data_dir) if _catalog.version_of(db) == 1 else []
    return []


def _rebuild(db: sqlite3.Connection, data_dir: Path, say: Say) -> None:
    """Where several folders claim a name, the latest has it, and the others get names of their own."""
    listed = _listed(db, data_dir)
    found = [stored for stored in listed if stored.folder.is_dir()] + list(_recovered(_unnamed(db, data_dir)))
    named: dict[str, Stored] = {}
    for stored in sorted(found, key=lambda stored: stored.summary["stored_at"], reverse=True):
        if stored.name in named:
            stored = stored._replace(name=f"{stored.name[:100]}.older-{stored.folder.name[-8:]}")
        named[stored.name] = stored
        if stored not in listed:
            layout.write_record(stored.folder, stored.name, stored.summary)
            say(f"took in {stored.name!r}, stored at {stored.summary['stored_at']}")
    with _catalog.transaction(db):
        db.execute("DELETE FROM tensors")
        rows = [stored._replace(folder=layout.final(stored.folder)).row for stored in named.values()]
        db.executemany("INSERT INTO tensors VALUES (?, ?, ?)", rows)
    for name in sorted({stored.name for stored in listed} - named.keys()):
        say(f"dropped the name {name!r}, whose folder is gone")


def _recovered(folders: Iterable[Path]) -> Iterable[Stored]:
    """A folder of format version 1 has no record of its name."""
    for folder in folders:
        if stored := layout.read_record(folder):
            yield stored
            continue
        stored = Stored(
            f"recovered-{folder.name[-8:]}", folder, {"stored_at": layout.timestamp(folder.stat().st_mtime)}
        )
        try:
            with _arrays.reading(stored):
                yield stored._replace(summary=_arrays.measured(folder, _arrays.read_folder(folder)) | stored.summary)
        except Problem:
            continue
