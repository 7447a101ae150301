"""Where a tensor is written: a file, all or nothing and with its names beside it, or a stream."""

import gzip
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from optimizer._errors import FileAccessError, MissingFileError, OperandError, OptionError
from optimizer._files import names_file
from optimizer._files.entries import Written
from optimizer._files.formats import FORMATS, Format, find_format
from optimizer._machine import format_bytes
from optimizer._names.numbering import Numbering

_TABLES = {"csv": ",", "tsv": "\t", "edges": "\t"}
_NAMED = [format.suffixes[0] for format in FORMATS if format.holds_names]


@dataclass(frozen=True, slots=True)
class Target:
    where: str | os.PathLike[str] | BinaryIO
    format: str | None = None
    labels: bool = False  # a table holds the names themselves, and not their positions
    zeros: bool = False  # a dense tensor's zeros are listed too, since a missing entry would mean something else

    @property
    def path(self) -> Path | None:
        return Path(self.where) if isinstance(self.where, str | os.PathLike) else None

    @property
    def chosen(self) -> Format:
        return find_format(self.path or Path(), self.format, reading=False)

    @property
    def kind(self) -> str:
        return self.chosen.suffixes[0]

    @property
    def folder(self) -> Path | None:
        """Where parts wait for their turn. A stream's wait in the system's temporary folder."""
        return self.path and Path(os.path.realpath(self.path)).parent

    def __str__(self) -> str:
        return "the stream" if self.path is None else str(self.where)

    def check(self) -> None:
        """Raise what writing would raise, whatever the array."""
        if self.path is None:
            if not hasattr(self.where, "write") or isinstance(self.where, io.TextIOBase) or self.format is None:
                raise OptionError("a tensor is saved to a path, or to a binary stream with the option format")
            _ = self.chosen
            return
        file = Path(os.path.realpath(self.path))
        if os.path.isdir(file):
            raise FileAccessError(f"{self} is a folder; name a file")
        _ = self.chosen
        if not os.path.isdir(file.parent):
            raise MissingFileError(f"{self}: the folder {file.parent} does not exist")
        if os.path.exists(file) and not (os.path.isfile(file) and os.access(file, os.W_OK)):
            raise FileAccessError(f"{self} is read-only, or is not a regular file")
        if not os.access(file.parent, os.W_OK | os.X_OK):
            raise FileAccessError(f"{self}: the folder {file.parent} is read-only")

    def check_fits(self, shape: tuple[int, ...], names: Sequence[Numbering | None]) -> None:
        if len(shape) not in self.chosen.orders:
            raise OperandError(f"{self}: the format {self.kind} cannot hold the shape {shape}; use npy or npz")
        if self.holds(names) and self.kind not in _NAMED:
            raise OptionError(f"{self}: the format {self.kind} cannot hold names; use one of {', '.join(_NAMED)}")

    def holds(self, names: Sequence[Numbering | None]) -> bool:
        """Whether there are names, and they go in the table itself."""
        return self.labels and any([own is not None for own in names])

    def told(self, shape: tuple[int, ...], sample: Any, names: Sequence[Numbering | None]) -> Written:
        """Of the tensor of which `sample` is a block."""
        held = names if self.holds(names) else [None] * len(shape)
        return Written(
            shape, sample.dtype, isinstance(sample, np.ndarray), held, self.zeros or held is names, self.folder
        )

    @property
    def lists_zeros(self) -> bool:
        return self.zeros and self.kind in (*_TABLES, "tns")

    @property
    def delimiter(self) -> str:
        return _TABLES.get(self.kind, " ")

    def check_disk(self, dense_bytes: int) -> None:
        """Text leaves zeros out and gzip shrinks them, so only a plain binary file's size is known beforehand."""
        if self.folder is None or not self.chosen.stores_zeros or self._is_packed:
            return
        if dense_bytes > (free := shutil.disk_usage(self.folder).free):
            raise FileAccessError(
                f"{self}: the result takes {format_bytes(dense_bytes)}, and the disk has {format_bytes(free)}"
            )

    @property
    def _is_packed(self) -> bool:
        return any(str(name).lower().endswith(".gz") for name in (self.path, self.format))

    @contextmanager
    def opened(self, names: Sequence[Numbering | None]) -> Iterator[BinaryIO]:
        """A file takes its new contents once they are complete. Names that it had before are replaced or removed."""
        beside = self.path and names_file.beside(self.path)
        keeps_names = not self.labels and any([own is not None for own in names])
        with ExitStack() as stack:
            if beside and keeps_names:
                names_file.write(stack.enter_context(_drafted(beside)), names)
            stream = stack.enter_context(_drafted(self.path) if self.path else forward_only(self.where))
            if self._is_packed:
                packed = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0))
                stream = stack.enter_context(forward_only(packed))
            yield stream
        if beside and not keeps_names and os.path.isfile(beside):
            beside.unlink()


class _Forward(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int | None:
        return self._stream.write(data)


def forward_only(stream: Any) -> BinaryIO:
    """It hides `seek` and `fileno`, so that libraries write in one pass. Closing it leaves the stream open."""
    return cast(BinaryIO, io.BufferedWriter(_Forward(stream), 1 << 16))


@contextmanager
def _drafted(path: Path) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))  # write through a link, not over it
    draft = target.with_name(f".einplan-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if isinstance(error, FileAccessError):
            raise
        raise FileAccessError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
