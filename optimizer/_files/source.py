"""A file being read: its unpacked bytes, within the cap, and errors that name it."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from optimizer._cache import cached_property
from optimizer._errors import FileAccessError, FileFormatError, MemoryLimitError, MissingFileError
from optimizer._files.options import Options
from optimizer._machine import UNCHECKED_BYTES, format_bytes, spare_bytes

_GZIP_MAGIC = b"\x1f\x8b"
_LFS_POINTER = b"version https://git-lfs."
_BLOCK_BYTES = 1 << 20


@dataclass
class Source:
    """`order` is the number of axes that the caller's shape or subscripts lead us to expect."""

    path: Path
    options: Options
    order: int | None = None
    piped: bool = False  # it is standard input, and `path` only names it in messages
    picked: bool = False  # the reader has applied the option columns

    def error(self, cause: str, line: int | None = None) -> FileFormatError:
        return FileFormatError(f"{self.path}{f', line {line}' if line else ''}: {cause}")

    def admit(self, unpacked_bytes: int) -> None:
        cap = self.options.max_unpacked_bytes
        if cap is not None and unpacked_bytes > cap:
            raise MemoryLimitError(
                f"{self.path} unpacks to more than {format_bytes(cap)}, the limit set by max_unpacked_bytes"
            )
        if cap is None and unpacked_bytes > UNCHECKED_BYTES and unpacked_bytes > self._spare_bytes:
            raise MemoryLimitError(
                f"{self.path} unpacks to more than the {format_bytes(self._spare_bytes)} of memory available"
            )

    @cached_property
    def _spare_bytes(self) -> int:
        return spare_bytes()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The unpacked bytes, as a stream that can seek even where the file is a pipe."""
        try:
            with open(0 if self.piped else self.path, "rb", closefd=not self.piped) as file:
                if (head := file.peek()).startswith(_LFS_POINTER):  # which would read as an edge list
                    raise self.error("this is a Git LFS pointer; fetch the file that it stands for with `git lfs pull`")
                if head.startswith(_GZIP_MAGIC):
                    yield self._drain(gzip.GzipFile(fileobj=file))
                elif not self.piped and self.path.is_file():
                    self.admit(os.fstat(file.fileno()).st_size)
                    yield file
                else:
                    yield self._drain(file)
        except FileNotFoundError:
            raise MissingFileError(f"{self.path}: no such file") from None
        except OSError as error:
            raise FileAccessError(f"{self.path}: cannot be read: {error.strerror or error}") from error

    def _drain(self, stream: io.BufferedIOBase) -> io.BytesIO:
        unpacked = io.BytesIO()
        try:
            while block := stream.read(_BLOCK_BYTES):
                self.admit(unpacked.tell() + len(block))
                unpacked.write(block)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error(f"the gzip stream is damaged or cut short ({error})") from None
        unpacked.seek(0)
        return unpacked
