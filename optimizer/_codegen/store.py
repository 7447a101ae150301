"""The kernel cache on disk, which all of a user's processes share. No fault of its folder ever fails a call.

An entry is a file that is named by a hash of its key. It starts with a hash of that name and of the contents, so one
that was damaged, cut short or renamed counts as missing.
"""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from optimizer._machine import cache_folder

MOST_BYTES = 32_000_000  # a kernel takes a few kB
_TRIMS_PER_FILL = 64  # so the folder passes its size by about a sixty-fourth
_HASH_BYTES = 20
_BLOCK_BYTES = 4096  # a file takes whole blocks of the disk
# An entry, or the draft of one. Nothing else in the folder is ever deleted.
_OURS = re.compile(r"[0-9a-f]{40}(\.[0-9a-f]{16})?\.kernel")


def folder() -> Path:
    return cache_folder() / "kernels"


def objection() -> str | None:
    """Why the folder is not used. It holds code that will be run, so nobody else may be able to write there."""
    kernels = folder()
    for path in (kernels.parent, kernels):
        try:
            status = path.stat()
        except FileNotFoundError:
            return f"{path} is a link to nothing" if path.is_symlink() else None
        except OSError as error:
            return f"{path}: {error.strerror}"
        if not stat.S_ISDIR(status.st_mode):
            return f"{path} is not a folder"
        if not _is_private(status):
            return f"other users can write to {path}"
        if not (status.st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
            return f"{path} is read-only"
    return None


def _is_private(status: os.stat_result) -> bool:
    """Windows has no modes to go by, and keeps a user's own folders private."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_HASH_BYTES).digest()


def read(key: str) -> bytes | None:
    name = _hash(key.encode())
    path = os.path.join(folder(), f"{name.hex()}.kernel")
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_BYTES or objection():
            return None
        with open(path, "rb", buffering=0) as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
        os.utime(path)  # those that were used longest ago are deleted first
    except OSError:
        return None
    contents = stored[_HASH_BYTES:]
    return contents if stored[:_HASH_BYTES] == _hash(name + contents) else None


def write(key: str, contents: bytes) -> None:
    name, kernels = _hash(key.encode()), folder()
    draft = kernels / f"{name.hex()}.{os.urandom(8).hex()}.kernel"
    if objection():
        return
    try:
        for path in (kernels.parent, kernels):
            path.mkdir(0o700, parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_hash(name + contents) + contents)
        draft.replace(kernels / f"{name.hex()}.kernel")
    except OSError:
        with suppress(OSError):
            draft.unlink()
    # Listing a full folder takes as long as a compile. So the name draws a lot, which needs no count between processes.
    if int.from_bytes(name) % max(MOST_BYTES // _TRIMS_PER_FILL, 1) < max(len(contents), _BLOCK_BYTES):
        shrink(MOST_BYTES)


def entries() -> list[tuple[str, int]]:
    """Each one's path and its bytes on disk, from the most recently used."""
    found = []
    with suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            with suppress(OSError):  # another process has deleted it
                if _OURS.fullmatch(entry.name):
                    status = entry.stat(follow_symlinks=False)
                    found.append((status.st_mtime_ns, entry.path, status.st_size + -status.st_size % _BLOCK_BYTES))
    return [(path, size) for _, path, size in sorted(found, reverse=True)]


def shrink(most_bytes: int) -> None:
    """0 clears the cache."""
    total = 0
    for path, size in entries():
        total += size
        if total > most_bytes or not most_bytes:
            with suppress(OSError):
                os.unlink(path)
