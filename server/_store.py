"""Named tensors. Each version lives in a folder of its own, which never changes and is removed with its last user."""

import asyncio
import secrets
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from server import _layout as layout
from server._catalog import Catalog, Statement, discarded_in, tensors_in, uninterrupted
from server._layout import Stored
from server._monitoring import log
from server._problem import Problem, disk_failure, over_limit

# Raises if the tensor that has the name now, if any, may not be replaced.
Precondition = Callable[[Stored | None], None]


class Draft:
    """Folders for the tensors that are to take these names, and the space that is held for them meanwhile."""

    def __init__(self, store: "Store", names: Sequence[str]) -> None:
        self.names = names
        self.folders = [store.root / (layout.DRAFT + secrets.token_hex(16)) for _ in names]
        self.reserved = 0
        self._store = store

    @property
    def room(self) -> int:
        """The most that it could hold now. What it replaces does not count, or a full store could not change."""
        store = self._store
        freed = sum([store.tensors[name].summary["bytes"] for name in self.names if name in store.tensors])
        others = sum([draft.reserved for draft in store.drafts if draft is not self])
        return store.max_bytes - store.bytes - others + freed

    def reserve(self, total: int) -> None:
        if total > self.room:
            raise over_limit(507, "the size of the stored tensors", "max-stored-bytes", self._store.max_bytes)
        self.reserved = total


class Store:
    def __init__(self, data_dir: Path, catalog: Catalog, max_bytes: int) -> None:
        self.data_dir = data_dir
        self.root = data_dir.resolve() / layout.ARRAYS
        self.max_bytes = max_bytes
        self.tensors: dict[str, Stored] = {}
        self.bytes = 0
        self.drafts: set[Draft] = set()
        self._catalog = catalog
        self._users: Counter[Path] = Counter()  # a name counts as one
        self._committing = asyncio.Lock()
        self._removed: list[str] = []  # discarded folders that are gone, which the next commit can forget

    async def open(self) -> None:
        """It deletes only what `_layout` shows to be a leftover."""
        self.root.mkdir(exist_ok=True)
        for stored in await self._catalog.call(lambda db: tensors_in(db, self.data_dir)):
            self._assign(stored.name, stored)
        for draft in layout.drafts(self.root):
            if layout.final(draft) in self._users:
                draft.rename(layout.final(draft))
            else:
                shutil.rmtree(draft, ignore_errors=True)
        for folder in await self._catalog.call(lambda db: discarded_in(db, self.data_dir)) - self._users.keys():
            self._remove(folder)
        present = layout.tensor_folders(self.root)
        unknown, missing = present - self._users.keys(), self._users.keys() - present
        if unknown or missing:
            log.warning(
                "warning: catalog.sqlite does not match the tensors beside it, and may be an older copy: it does not "
                "name %d of them, and names %d that are gone. Nothing was deleted. To take them all in, stop the "
                "server and run: einplan check --rebuild %s",
                *(len(unknown), len(missing), self.data_dir),
            )

    def find(self, name: str) -> Stored:
        if name not in self.tensors:
            raise Problem(404, f"no tensor is named {name!r}; upload one with PUT /v1/tensors/NAME")
        return self.tensors[name]

    @contextmanager
    def using(self, tensors: Iterable[Stored]) -> Iterator[None]:
        self._users.update(folders := [stored.folder for stored in tensors])
        try:
            yield
        finally:
            for folder in folders:
                self._release(folder)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[tuple[bytes, list[Stored]]]:
        """A copy of the catalog, and the tensors that it names, which are kept meanwhile."""
        async with self._committing:
            catalog, tensors = await self._catalog.call(lambda db: db.serialize()), list(self.tensors.values())
        with self.using(tensors):
            yield catalog, tensors

    @contextmanager
    def draft(self, names: Sequence[str]) -> Iterator[Draft]:
        """Its folders are removed afterwards, unless they were committed."""
        self.drafts.add(draft := Draft(self, names))
        try:
            for folder in draft.folders:
                folder.mkdir()
            yield draft
        finally:
            self.drafts.remove(draft)
            for folder in draft.folders:
                if layout.final(folder) not in self._users:
                    asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, folder, True)

    async def commit(
        self, draft: Draft, summaries: Sequence[dict[str, Any]], precondition: Precondition = lambda _: None
    ) -> list[tuple[Stored, bool]]:
        """Name all of its tensors or none. Their files must be durable. Returns each, and whether it replaced one."""

        def record(tensors: Iterable[Stored]) -> None:
            for folder, stored in zip(draft.folders, tensors, strict=True):
                layout.write_record(folder, stored.name, stored.summary)
            layout.sync(self.root)

        def publish() -> None:
            for folder in draft.folders:
                folder.rename(layout.final(folder))
            layout.sync(self.root)

        async def work() -> list[tuple[Stored, bool]]:
            async with self._committing:
                for name in draft.names:
                    precondition(self.tensors.get(name))
                draft.reserve(sum([summary["bytes"] for summary in summaries]))
                made = {
                    name: Stored(name, layout.final(folder), summary | {"stored_at": layout.timestamp()})
                    for name, folder, summary in zip(draft.names, draft.folders, summaries, strict=True)
                }
                await asyncio.to_thread(record, made.values())
                await self._enter(made)
                outcome = [(stored, name in self.tensors) for name, stored in made.items()]
                try:
                    await asyncio.to_thread(publish)
                finally:  # the catalog has them, so the next start would finish the renaming
                    draft.reserved = 0
                    for name, stored in made.items():
                        self._assign(name, stored)
                return outcome

        try:
            return await uninterrupted(work())
        except OSError as error:
            raise disk_failure(error) from None

    async def delete(self, name: str, precondition: Precondition) -> None:
        async def work() -> None:
            async with self._committing:
                precondition(self.find(name))
                await self._enter({name: None})
                self._assign(name, None)

        await uninterrupted(work())

    async def _enter(self, changes: Mapping[str, Stored | None]) -> None:
        removed, self._removed = self._removed, []
        statements: list[Statement] = [("DELETE FROM discarded WHERE folder = ?", folder) for folder in removed]
        for name, stored in changes.items():
            statements.append(("REPLACE INTO discarded SELECT folder FROM tensors WHERE name = ?", name))
            statements.append(("DELETE FROM tensors WHERE name = ?", name))
            statements += [("INSERT INTO tensors VALUES (?, ?, ?)", *stored.row)] if stored else []
        await self._catalog.change(statements)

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
            asyncio.get_running_loop().run_in_executor(None, self._remove, folder)

    def _remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            self._removed.append(folder.name)
