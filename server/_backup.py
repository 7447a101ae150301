"""The data folder as a tar archive, written while the server goes on serving."""

import asyncio
import io
import tarfile
import time
from typing import BinaryIO

from server import _layout as layout
from server._arrays import reading
from server._monitoring import log
from server._store import Store
from server._streaming import Write

_BLOCK_BYTES = 1 << 20


async def write_backup(store: Store, write: Write) -> None:
    """It holds the tensors and the jobs as they were at one moment."""
    async with store.snapshot() as (catalog, tensors):
        await _member(layout.CATALOG, io.BytesIO(catalog), time.time(), write)
        for stored in tensors:
            if not (paths := sorted(stored.folder.glob("*"))):
                log.warning("warning: the files of the tensor %r are gone, so the backup lacks them", stored.name)
            for path in paths:
                with reading(stored):
                    file = path.open("rb")
                with file:
                    await _member(
                        f"{layout.ARRAYS}/{stored.folder.name}/{path.name}", file, path.stat().st_mtime, write
                    )
    await write(bytes(2 * tarfile.BLOCKSIZE))


async def _member(name: str, file: BinaryIO, modified: float, write: Write) -> None:
    header = tarfile.TarInfo(name)
    header.size, header.mtime = file.seek(0, io.SEEK_END), int(modified)
    file.seek(0)
    await write(header.tobuf())
    while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
        await write(block)
    await write(bytes(-header.size % tarfile.BLOCKSIZE))
