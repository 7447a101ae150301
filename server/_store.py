"""Named tensors. Each version lives in a folder of its own, which never changes and is removed with its last user."""

import asyncio
import json
import secrets
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from server._catalog import Catalog, uninterrupted
from server._problem import Problem, over_limit


class Stored(NamedTuple):
    folder: Path
    summary: dict[str, Any]  # shape, dtype, nnz and bytes


class Store:
    def __init__(self, data_dir: Path, catalog: Catalog, max_bytes: int) -> None:
        self._root = data_dir.resolve() / "arrays"
        self._catalog = catalog
        self._max_bytes = max_bytes
        self._users: Counter[Path] = Counter()  # a name counts as one
        self._committing = asyncio.Lock()
        self.tensors: dict[str, Stored] = {}
        self.bytes = 0
        self.arriving_bytes = 0  # of uploads that are not yet stored

    async def open(self) -> None:
        self._root.mkdir(exist_ok=True)
        for name, folder, summary in await self._catalog.execute("SELECT name, folder, summary FROM tensors"):
            self._assign(name, Stored(self._root / folder, json.loads(summary)))
        for left_by_a_crash in set(self._root.glob("[0-9a-f]" * 32)) - self._users.keys():
            shutil.rmtree(left_by_a_crash, ignore_errors=True)

    def find(self, name: str) -> Stored:
        if name not in self.tensors:
            raise Problem(404, f"no tensor is named {name!r}; upload one with PUT /v1/tensors/NAME")
        return self.tensors[name]

    def room(self, replaced: Iterable[str]) -> int:
        freed = sum(self.tensors[name].summary["bytes"] for name in replaced if name in self.tensors)
        return self._max_bytes - self.bytes + freed

    def require_room(self, needed: int, replaced: Iterable[str]) -> None:
        if needed > self.room(replaced):
            raise over_limit(507, "the size of the stored tensors", "max-stored-bytes", self._max_bytes)

    @contextmanager
    def using(self, *folders: Path) -> Iterator[None]:
        self._users.update(folders)
        try:
            yield
        finally:
            for folder in folders:
                self._release(folder)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A new folder, which is removed afterwards unless it was committed."""
        folder = self._root / secrets.token_hex(16)
        folder.mkdir()
        with self.using(folder):
            yield folder

    async def commit(self, tensors: Mapping[str, Stored]) -> None:
        """Name all of these or none. Their files must already be durable."""

        async def work() -> None:
            async with self._committing:
                self.require_room(sum(stored.summary["bytes"] for stored in tensors.values()), tensors)
                values = [x for name, s in tensors.items() for x in (name, s.folder.name, json.dumps(s.summary))]
                rows = ", ".join(["(?, ?, ?)"] * len(tensors))
                await self._catalog.execute(f"REPLACE INTO tensors VALUES {rows}", *values)
                for name, stored in tensors.items():
                    self._assign(name, stored)

        await uninterrupted(work())

    async def delete(self, name: str) -> None:
        async def work() -> None:
            async with self._committing:
                self.find(name)
                await self._catalog.execute("DELETE FROM tensors WHERE name = ?", name)
                self._assign(name, None)

        await uninterrupted(work())

    def _assign(self, name: str, stored: Stored | None) -> None:
        if old := self.tensors.pop(name, None):
            self.bytes -= old.summary["bytes"]
            self._release(old.folder)
        if stored:
            self.tensors[name] = stored
            self.bytes += stored.summary["bytes"]
            self._users[stored.folder] += 1

    def _release(self, folder: Path) -> None:
        self._users[folder] -= 1
        if not self._users[folder]:
            del self._users[folder]
            asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, folder, True)
