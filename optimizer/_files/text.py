"""Lines and fields of a text file. Python looks at the first few lines, and pandas parses the rest."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files.source import Source
from optimizer._machine import cores

BLANKS = " "  # as a delimiter: any run of spaces and tabs
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_EMPTY_ROW = rb"[ \t,;\"\x1a]*"
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_CHUNK_BYTES = 4 << 20


class Line(NamedTuple):
    number: int
    offset: int  # in bytes
    text: str

    def fields(self, delimiter: str = BLANKS) -> list[str]:
        text = self.text.replace("\t", " ").strip() if delimiter == BLANKS else self.text
        try:
            return [f.strip() for f in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error:  # a field over the csv module's size limit
            return [text]


class Text:
    """`comment` is a pattern for a whole line that is to be skipped."""

    def __init__(self, source: Source, comment: bytes) -> None:
        with source.open() as stream:
            self.data = stream.read().removeprefix(codecs.BOM_UTF8)
        self.source = source
        self._skipped = rb"(?:[ \t]*(?:%s)|%s)(?![^\r\n])" % (comment, _EMPTY_ROW)
        if b"\0" in self.data:
            raise source.error("this is not UTF-8 text; unpack an archive, and save UTF-16 again as UTF-8")
        if not self.data or self.data.isspace():
            raise source.error("the file is empty")

    def lines(self, start: Line | None = None) -> Iterator[Line]:
        """The lines that are neither blank nor comments."""
        skipped = re.compile(self._skipped)
        first, offset = (start.number, start.offset) if start else (1, 0)
        for number, match in enumerate(_LINE.finditer(self.data, offset), first):
            if not skipped.match(match[0]):
                yield Line(number, match.start(), match[0].decode(errors="replace").rstrip("\r\n"))

    def without_comments(self, start: Line) -> bytes:
        body = self.data[start.offset :]
        if b"\r" in body:
            body = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return re.sub(b"\n" + self._skipped, b"", body)


class Table:
    """The rows from `start` on, as columns: numbers where pandas found only numbers, else strings."""

    def __init__(
        self, text: Text, start: Line | None, delimiter: str = BLANKS, strings: Sequence[int] = ()
    ) -> None:
        self.text, self.start, self.delimiter = text, start, delimiter
        self.columns: list[np.ndarray] = []
        if start is not None:
            first = start.fields(delimiter)
            words = {n for n, f in enumerate(first) if n in strings or not _PLAIN_NUMBER.fullmatch(f)}
            self.columns = (not words and self._numbers(start)) or self._mixed(start, words)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def line(self, row: int) -> Line:
        """Found by reading the file again, so that only an error pays for line numbers."""
        *_, line = islice(self.text.lines(self.start), max(row - 1, 0), row + 1)
        return line

    def error(self, row: int, cause: str) -> FileFormatError:
        return self.text.source.error(cause, self.line(row).number)

    def require_width(self, width: int, meaning: str) -> None:
        if self.start is None:
            self.columns = [np.empty(0, np.int64)] * width
        if len(self.columns) != width:
            raise self.error(0, f"expected {width} field(s), {meaning}, but found {len(self.columns)}")

    def _numbers(self, start: Line) -> list[np.ndarray] | None:
        """The common case, on all cores: plain numbers to the end of the file. Otherwise None."""
        data = self.text.data
        cuts = [start.offset]
        while cuts[-1] < len(data):
            cuts.append(data.find(b"\n", cuts[-1] + _CHUNK_BYTES) + 1 or len(data))

        def parse(cut: tuple[int, int]) -> list[np.ndarray]:
            return self._parse(data[cut[0] : cut[1]], set())

        try:
            with ThreadPoolExecutor(cores()) as pool:
                chunks = list(pool.map(parse, pairwise(cuts)))
                if any(len(c) != len(chunks[0]) or any(a.dtype.kind not in "if" for a in c) for c in chunks):
                    return None
                return list(pool.map(np.concatenate, zip(*chunks, strict=True)))
        except (ValueError, OverflowError):
            return None

    def _mixed(self, start: Line, strings: set[int]) -> list[np.ndarray]:
        body = self.text.without_comments(start)
        try:
            try:
                columns = self._parse(body, strings)
                others = {n for n, column in enumerate(columns) if column.dtype.kind not in "iuf"}
            except OverflowError:  # an integer of hundreds of digits
                others = set(range(len(start.fields(self.delimiter))))
            # Inference loses the spelling of what it tried to convert.
            return columns if others <= strings else self._parse(body, strings | others)
        except (ValueError, OverflowError) as error:
            width = len(start.fields(self.delimiter))
            for line in self.text.lines(start):
                if (found := len(line.fields(self.delimiter))) > width:
                    cause = f"found {found} fields, but line {start.number} has {width}"
                    raise self.text.source.error(cause, line.number) from None
                if line.text.count('"') % 2:
                    raise self.text.source.error("a quotation mark is never closed", line.number) from None
            raise self.text.source.error(f"cannot be read as a table ({str(error).strip()})") from None

    def _parse(self, body: bytes, strings: set[int]) -> list[np.ndarray]:
        import pandas as pd

        # Before 3.1, pandas's default parser could be off in a float's last digit.
        old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
        exact: dict[str, Any] = {"float_precision": "round_trip"} if old else {}
        frame = pd.read_csv(
            io.BytesIO(body),
            sep=r"\s+" if self.delimiter == BLANKS else self.delimiter,
            header=None,
            dtype=dict.fromkeys(strings, object) or None,
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,
            encoding_errors="replace",
            **exact,
        )
        return [frame[column].to_numpy() for column in frame]


def write_rows(stream: BinaryIO, head: str, columns: Sequence[np.ndarray], delimiter: str) -> None:
    import pandas as pd

    stream.write(head.encode())
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.to_csv(stream, sep=delimiter, header=False, index=False, na_rep="nan", lineterminator="\n")
