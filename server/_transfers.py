"""Uploads, downloads and previews."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import Any, NamedTuple

from server._arrays import dense_bytes
from server._layout import Stored
from server._limits import Limits
from server._pool import Listener, Pool
from server._problem import Problem
from server._settings import Settings
from server._store import Draft, Precondition, Store
from server._worker import Setup

# The last worker is kept for files up to this size.
_SMALL_BYTES = 1 << 20


def listener_for(
    draft: Draft | None = None,
    progress: Callable[[float], Awaitable[None]] | None = None,
    write: Callable[[bytes], Awaitable[None]] | None = None,
) -> Listener:
    async def hear(kind: str, value: Any) -> Any:
        if kind == "question" and draft:
            try:
                draft.reserve(value)
            except Problem as problem:
                return problem
            return draft.room
        if receiver := {"progress": progress, "bytes": write}.get(kind):
            await receiver(value)
        return None

    return hear


class Uploaded(NamedTuple):
    stored: Stored
    replaced: bool
    statistics: str
    warnings: list[str]


class Transfers:
    def __init__(self, store: Store, settings: Settings, limits: Limits) -> None:
        self._store = store
        setup = Setup("server._file_tasks:FileTasks", limits)
        self.pool = Pool("files", 1, settings.max_queue, setup, most=settings.workers + 1)
        self._large = asyncio.Semaphore(settings.workers)

    async def upload(
        self,
        name: str,
        chunks: AsyncIterator[bytes],
        declared: int,
        options: dict[str, Any],
        precondition: Precondition,
        while_connected: Callable[[Coroutine[Any, Any, Uploaded]], Awaitable[Uploaded]],
    ) -> Uploaded:
        """The file counts as stored while it arrives. If the client leaves before the commit, there is none."""
        precondition(self._store.tensors.get(name))
        with self.pool.place(), self._store.draft([name]) as draft:
            path, size = draft.folders[0] / "upload", 0
            if declared > draft.room:
                draft.reserve(declared)
            with path.open("wb") as file:
                async for chunk in chunks:
                    draft.reserve(size := size + len(chunk))
                    await asyncio.to_thread(file.write, chunk) if size > _SMALL_BYTES else file.write(chunk)

            async def keep() -> Uploaded:
                summary, statistics, warnings = await self._run(
                    size, "parse", path, options, listener=listener_for(draft)
                )
                ((stored, replaced),) = await self._store.commit(draft, [summary], precondition)
                return Uploaded(stored, replaced, statistics, warnings)

            return await while_connected(keep())

    async def read(self, task: str, stored: Stored, *arguments: Any) -> Any:
        """A task of `FileTasks` on one stored tensor."""
        with self._store.using([stored]), self.pool.place():
            return await self._run(stored.summary["bytes"], task, stored, *arguments, listener=listener_for())

    async def download(
        self, stored: Stored, format: str, labels: bool, write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """A tensor of few entries may still make a large file."""
        size = max(stored.summary["bytes"], dense_bytes(stored, format))
        with self._store.using([stored]), self.pool.place():
            await self._run(size, "export", stored, format, labels, listener=listener_for(write=write))

    async def _run(self, size: int, task: str, *arguments: Any, listener: Listener) -> Any:
        async with self._large if size > _SMALL_BYTES else nullcontext():
            return await self.pool.run(task, *arguments, listener=listener)
