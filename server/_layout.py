"""What is where in the data folder.

    catalog.sqlite           the format version, the tensors' names, the discarded folders and the jobs
    arrays/ID/               one tensor, which never changes. An id is never used twice.
    arrays/draft-ID/         one that is being written, and has not been acknowledged

A write is entered in the catalog, then its draft is renamed, and only then is it acknowledged. So a draft that the
catalog does not name is a leftover, even if the catalog is an old copy. So is a folder that any catalog discards.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

CATALOG = "catalog.sqlite"
ARRAYS = "arrays"
DRAFT = "draft-"
_ID = "[0-9a-f]" * 32
# A copy of the tensor's row in the catalog, from which that can be rebuilt.
_RECORD = "tensor.json"


class Stored(NamedTuple):
    name: str
    folder: Path
    summary: dict[str, Any]  # shape, dtype, nnz, named, bytes and stored_at

    @property
    def etag(self) -> str:
        return f'"{self.folder.name}"'

    @property
    def row(self) -> tuple[str, str, str]:
        return self.name, self.folder.name, json.dumps(self.summary)


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds")


def tensor_folders(root: Path) -> set[Path]:
    return set(root.glob(_ID))


def drafts(root: Path) -> set[Path]:
    return set(root.glob(DRAFT + _ID))


def final(draft: Path) -> Path:
    return draft.with_name(draft.name.removeprefix(DRAFT))


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_record(folder: Path, name: str, summary: dict[str, Any]) -> None:
    """Whole or not at all."""
    (partial := folder / f"{_RECORD}.new").write_text(json.dumps({"name": name, "summary": summary}))
    sync(partial)
    partial.replace(folder / _RECORD)
    sync(folder)


def read_record(folder: Path) -> Stored | None:
    """None if it is missing or damaged."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return Stored(record["name"], folder, record["summary"]) if record["summary"]["stored_at"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
