"""Lines and fields of a text file. Python looks at the first few lines, and pandas usually parses the rest."""

import codecs
import csv
import io
import mmap
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files import plain_numbers
from optimizer._files.source import Source
from optimizer._files.table import EXACT_FLOATS, TOTAL, Column, Columns, strings_of
from optimizer._files.threads import spread

BLANKS = " "  # as a delimiter: any run of spaces and tabs
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_EMPTY_ROW = rb"[ \t,;\"\x1a]*"
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_REMARK = rb"(%s\d)[ \t]+# [^\r\n]*"  # a comment after a line's last number
_MARKED = re.compile(rb"[\r\n]([ \t]*[#%][^\r\n]*)")
_MAY_BE_SKIPPED = np.isin(np.arange(256), list(b' \t,;"\x1a#%\xef'))  # by the first byte of a line
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16,20}(?![\d.eEdD])")
_MOST_HEADINGS = 3
_WORTH_INFERRING = 1 << 20  # bytes
_SAMPLE_LINES = 200
_HEAD_BYTES = 1 << 16
_SCANNED_BYTES = 1 << 19  # at a time


class Line(NamedTuple):
    number: int
    offset: int  # in bytes
    text: str

    def fields(self, delimiter: str = BLANKS) -> list[str]:
        text = self.text.replace("\t", " ").strip(" ") if delimiter == BLANKS else self.text
        try:
            fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            return [field.strip() for field in fields] or [""]
        except csv.Error:  # a field over the csv module's size limit
            return [text]


class Text:
    """`comment` is a pattern for a whole line that is to be skipped."""

    def __init__(self, source: Source, comment: bytes) -> None:
        self.data: bytes | mmap.mmap
        with source.open() as stream:
            if isinstance(stream, io.BytesIO) or not source.path.stat().st_size:
                self.data = stream.read()
            else:
                self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self.source = source
        self.origin = len(codecs.BOM_UTF8) if self.data[:3] == codecs.BOM_UTF8 else 0
        self._skipped = rb"(?:[ \t]*(?:%s)|%s)(?![^\r\n])" % (comment, _EMPTY_ROW)
        self._remark = re.compile(_REMARK % b"")
        self._header = b""  # as it is written
        self.require_text(_HEAD_BYTES)
        if self.opens_with(re.compile(rb"\s*\Z")):
            raise source.error("the file is empty")

    def read_verbatim(self) -> None:
        """From now on nothing is a comment."""
        self._skipped, self._remark = rb"%s(?![^\r\n])" % _EMPTY_ROW, re.compile(rb"\A(?!)()")

    def delimit(self, delimiter: str) -> None:
        """From now on only a field that is all number can have a comment after it, so `Opus 5 # 2` is a name."""
        number = rb"[-+.\deE]*" if delimiter == "," else rb"[-+.,\deE]*"
        self._remark = re.compile(_REMARK % (re.escape(delimiter.encode()) + b" *" + number))

    def skip_repeats_of(self, header: Line) -> None:
        """Files that were joined end to end have their header again, perhaps after a byte order mark."""
        self._header = next(_LINE.finditer(self.data, header.offset))[0].rstrip(b"\r\n")
        self._skipped = rb"(?:%s|%s)" % (self._skipped, self._header_line())

    def _header_line(self) -> bytes:
        return rb"(?:%s)?%s(?![^\r\n])" % (codecs.BOM_UTF8, re.escape(self._header))

    def _repeats_header(self, start: Line) -> bool:
        if not self._header or self.data.find(self._header, start.offset) < 0:
            return False
        if found := re.compile(rb"[\r\n]" + self._header_line()).search(self.data, start.offset):
            number = start.number + len(self.data[start.offset : found.start() + 1].splitlines())
            warnings.warn(f"{self.source.path}, line {number}: skipped, as is any repeat of the header", stacklevel=2)
        return bool(found)

    def require_text(self, length: int) -> None:
        if self.data.find(b"\0", 0, length) >= 0:
            raise self.source.error(
                "this is not UTF-8 text; it may be damaged, an archive, in another format, or saved as UTF-16"
            )

    def opens_with(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        return pattern.match(self.data, self.origin)

    def lines(self, start: Line | None = None) -> Iterator[Line]:
        """The lines that are neither blank nor comments."""
        skipped = re.compile(self._skipped)
        first, offset = (start.number, start.offset) if start else (1, self.origin)
        for number, match in enumerate(_LINE.finditer(self.data, offset), first):
            if not skipped.match(match[0]):
                line = self._remark.sub(rb"\1", match[0]).decode(errors="replace")
                yield Line(number, match.start(), line.rstrip("\r\n"))

    def comments(self) -> Iterator[Line]:
        """The whole lines that are comments, but for the file's first line."""
        if self.data.find(b"#", 0) < 0 and self.data.find(b"%", 0) < 0:
            return
        skipped, number, offset = re.compile(self._skipped), 1, 0
        for match in _MARKED.finditer(self.data):
            if skipped.match(match[1]):
                number, offset = number + len(self.data[offset : match.start(1)].splitlines()), match.start(1)
                yield Line(number, offset, match[1].decode(errors="replace"))

    def without_comments(self, start: Line) -> bytes | None:
        """The lines from `start` on, each ending in LF. None if that is just how the file has them."""
        has_cr = self.data.find(b"\r", start.offset) >= 0
        lines = self.data[start.offset :].replace(b"\r\n", b"\n").replace(b"\r", b"\n") if has_cr else self.data
        first = 0 if has_cr else start.offset
        may_skip = self._repeats_header(start) or _may_skip_lines(lines, first)
        has_remarks = lines.find(b"#", first) >= 0
        if not (has_cr or may_skip or has_remarks):
            return None
        body = lines[first:]
        if may_skip:  # files that were joined end to end keep their byte order marks
            body = _deleted(re.compile(b"\n()" + self._skipped), body.replace(b"\n" + codecs.BOM_UTF8, b"\n"))
        return _deleted(self._remark, body) if has_remarks else body

    def frame(self, start: Line, body: bytes | None, **options: Any) -> Any:
        """Parses `body`, or else the file from `start` on. Given a path, pandas does so on all cores."""
        import pandas as pd

        if _is_old_pandas():
            options |= {"float_precision": "round_trip", "low_memory": False}
        read = partial(pd.read_csv, header=None, na_filter=False, compression=None, **options)
        # It counts the lines to skip as we do if they end in LF, and if it sees no quotation mark in them.
        preamble = self.data[: start.offset]
        reads_alike = preamble.count(b"\r") == preamble.count(b"\r\n")
        reads_alike &= options.get("quoting") == csv.QUOTE_NONE or b'"' not in preamble
        # It drops a byte order mark only at the start of what it is given.
        reads_alike &= self.data[start.offset : start.offset + 3] != codecs.BOM_UTF8
        # Its pool takes no work once the main thread has ended.
        if body is None and isinstance(self.data, mmap.mmap) and reads_alike and threading.main_thread().is_alive():
            return read(self.source.path.absolute(), skiprows=start.number - 1)
        return read(io.BytesIO(self.data[start.offset :] if body is None else body))


def _deleted(pattern: re.Pattern[bytes], body: bytes) -> bytes:
    """Only the first group of each match stays, unless the match ends a field in quotation marks."""
    if b'"' not in body:
        return pattern.sub(rb"\1", body)
    scanned = marks = 0

    def kept(match: re.Match[bytes]) -> bytes:
        nonlocal scanned, marks
        marks, scanned = marks + body.count(b'"', scanned, match.start()), match.end()
        closes = marks % 2 and match[0].count(b'"') % 2
        marks += closes
        return match[0] if closes else match[1]

    return pattern.sub(kept, body)


def _may_skip_lines(data: bytes | mmap.mmap, offset: int) -> bool:
    def scan(start: int) -> bool:
        part = codes[start : start + _SCANNED_BYTES + 1]
        return bool(_MAY_BE_SKIPPED.take(part[1:].take((part[:-1] == ord("\n")).nonzero()[0])).any())

    codes = np.frombuffer(data, np.uint8)
    return any(spread(scan, range(offset, len(codes), _SCANNED_BYTES), len(codes) // 8))


class Table(Columns):
    """The rows from `start` on, as columns: numbers where pandas found only numbers, else strings."""

    def __init__(self, text: Text, start: Line | None, delimiter: str = BLANKS, strings: Sequence[int] = ()) -> None:
        super().__init__(text.source, [], delimiter)
        self.text, self.start = text, start
        self._separator = r"\s+" if delimiter == BLANKS else delimiter
        if start is not None:
            first = start.fields(delimiter)
            words = {n for n, f in enumerate(first) if n in strings or not _PLAIN_NUMBER.fullmatch(f)}
            self.columns = (not words and self._numbers(start)) or self._mixed(start, words)
            if rounded := self._may_be_rounded():
                self.columns = self._mixed(start, words | rounded)

    def _may_be_rounded(self) -> set[int]:
        """The columns of floats that may have come from integers with more digits than a float holds."""
        floats = {n: x for n, x in enumerate(self.columns) if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
        large = {n for n, x in floats.items() if len(x) and max(np.fmax.reduce(x), -np.fmin.reduce(x)) >= EXACT_FLOATS}
        return large if large and _LONG_INTEGER.search(self.text.data) else set()

    def line(self, row: int) -> Line:
        """Found by reading the file again, so that only an error pays for line numbers."""
        *_, line = islice(self.text.lines(self.start), max(row - 1, 0), row + 1)
        return line

    def place(self, row: int) -> str:
        return f"line {self.line(row).number}"

    def first_line(self) -> list[str]:
        return self.line(0).fields(self.delimiter)

    def misfit(self, row: int, cause: str) -> FileFormatError:
        fields = self.line(row).fields(self.delimiter)
        if any(map(TOTAL.fullmatch, fields)) or (0 < row == len(self) - 1 and not fields[0]):
            cause += "; if this is a row of totals, delete it or start it with '# '"
        elif row < min(_MOST_HEADINGS, len(self) - 1) and not any(map(_PLAIN_NUMBER.fullmatch, fields)):
            cause += "; if this is a row of units or of further titles, delete it or start it with '# '"
        return self.error(row, cause)

    def require_width(self, width: int, meaning: str) -> None:
        if self.start is None:
            self.columns = [np.empty(0, np.int64)] * width
        if len(self.columns) != width:
            raise self.error(0, f"expected {width} field(s), {meaning}, but found {len(self.columns)}")

    def _numbers(self, start: Line) -> list[Column] | None:
        """The common case, in one pass over the file: plain numbers to its end. Otherwise None."""
        lines = list(islice(self.text.lines(start), _SAMPLE_LINES))
        sample = [line.fields(self.delimiter) for line in lines]
        whole = [all(field.lstrip("+-").isdigit() for field in column) for column in zip(*sample, strict=False)]
        types = {n: np.int64 if is_whole else np.float64 for n, is_whole in enumerate(whole)}
        separator = self._separator
        if self.delimiter == BLANKS:  # pandas splits faster at one character
            exact = (blank for blank in " \t" if [line.text.split(blank) for line in lines] == sample)
            separator = next(exact, separator)
        digits_only = all(["".join(row).isdigit() for row in sample])
        if len(separator) == 1 and plain_numbers.is_worthwhile(len(self.text.data) - start.offset, digits_only):
            body = self.text.data[start.offset :]
            if plain := plain_numbers.parse(body, separator.encode(), list(types.values())):
                return [*plain]
        if _is_old_pandas():
            self.text.require_text(len(self.text.data))
        try:
            with np.errstate(invalid="ignore"):
                frame = self.text.frame(start, None, sep=separator, dtype=types, quoting=csv.QUOTE_NONE)
        except (ValueError, OverflowError):
            return None
        columns = _columns_of(frame)
        return columns if [column.dtype for column in columns] == list(types.values()) else None

    def _mixed(self, start: Line, strings: set[int]) -> list[Column]:
        self.text.require_text(len(self.text.data))
        body = self.text.without_comments(start)
        try:
            try:
                columns = self._parse(start, body, strings)
                others = {n for n, column in enumerate(columns) if column.dtype.kind not in "iuf"}
            except OverflowError:  # an integer of hundreds of digits
                others = set(range(len(start.fields(self.delimiter))))
            # Inference loses the spelling of what it tried to convert.
            return columns if others <= strings else self._parse(start, body, strings | others)
        except (ValueError, OverflowError) as error:
            width = len(start.fields(self.delimiter))
            for line in self.text.lines(start):
                if (found := len(line.fields(self.delimiter))) > width:
                    cause = f"found {found} fields, but line {start.number} has {width}"
                    raise self.text.source.error(cause, line.number) from None
                if line.text.count('"') % 2:
                    raise self.text.source.error("a quotation mark is never closed", line.number) from None
            raise self.text.source.error(f"cannot be read as a table ({str(error).strip()})") from None

    def _parse(self, start: Line, body: bytes | None, strings: set[int]) -> list[Column]:
        from pandas.errors import DtypeWarning

        # Skipping spaces turns off pandas's fastest tokenizer.
        has_spaces = self.text.data.find(b" ", start.offset) >= 0 if body is None else b" " in body
        read = partial(self.text.frame, start, body, sep=self._separator, skipinitialspace=has_spaces)
        if len(self.text.data) > _WORTH_INFERRING and not _is_old_pandas():
            # Strings that pandas finds by itself are parsed many times as fast as those that it is told of.
            # It goes part by part, and leaves objects where the parts of a column differ in kind.
            warnings.filterwarnings("ignore", category=DtypeWarning, module=re.escape(__name__))
            with suppress(UnicodeDecodeError):
                kinds = dict((frame := read()).dtypes)
                if all([kinds.get(number) == "str" for number in strings]) and object not in kinds.values():
                    return _columns_of(frame)
        # Not as categories, which pandas converts: it would read the names "007" and "7" as one number.
        types = dict.fromkeys(strings, object) or None
        return _columns_of(read(dtype=types, encoding_errors="replace", low_memory=False))


def _is_old_pandas() -> bool:
    """Before 3.1, the default parser could be off in a float's last digit, and ended a number at a NUL.

    Going part by part, it also dropped the surplus fields of a part's first line.
    """
    import pandas as pd

    return tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)


def _columns_of(frame: Any) -> list[Column]:
    def column_of(series: Any) -> Column:
        if getattr(series.dtype, "storage", None) == "pyarrow":
            return strings_of(series)
        if (array := series.to_numpy()).dtype == object:
            return strings_of(array)
        array.flags.writeable = True  # pandas guards a frame that nothing will read again
        return array

    return spread(column_of, [frame[title] for title in frame], len(frame))


def write_rows(stream: BinaryIO, head: str, columns: Sequence[np.ndarray], delimiter: str) -> None:
    import pandas as pd

    stream.write(head.encode())
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.to_csv(stream, sep=delimiter, header=False, index=False, na_rep="nan", lineterminator="\n")
