"""Finding the delimiter, the header row and the first entry of a table that people wrote or exported."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from optimizer._files.columns import looks_numeric
from optimizer._files.text import BLANKS, Line, Text

VALUE_TITLES = {"value", "values", "val", "weight", "weights", "count", "data", "rating", "score", "amount"}
ENDPOINT_TITLES = (
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("from", "to"),
    ("fromnodeid", "tonodeid"),
    ("node1", "node2"),
    ("id1", "id2"),
    ("u", "v"),
)
INDEX_TITLES = {"i", "j", "k", "l", "row", "col", "column"}
INDEX_TITLES |= {"head", "relation", "tail", "subject", "predicate", "object"}
_SAMPLE_LINES = 200


class Layout(NamedTuple):
    delimiter: str
    titles: list[str] | None  # as they are written
    start: Line | None  # None where there are no entries


def find_layout(text: Text, blanks_first: bool) -> Layout:
    lines = list(islice(text.lines(), _SAMPLE_LINES))
    declared = re.fullmatch(r"sep=([,;|\t])", lines[0].text) if lines else None  # Excel's hint
    delimiter = declared[1] if declared else _delimiter(lines, blanks_first)
    if delimiter != BLANKS:
        text.delimit(delimiter)
        lines = list(islice(text.lines(), bool(declared), _SAMPLE_LINES))
    if not lines:
        return Layout(delimiter, None, None)
    lines, rows = _without_repeated_titles(lines, delimiter)
    heading, first = _heading(rows)
    header = text.source.options.header
    wanted = {plain_title(str(title)) for title in text.source.options.columns or () if not str(title).isdecimal()}
    titled = next((n for n, row in enumerate(rows) if wanted and wanted <= set(map(plain_title, row))), None)
    if titled is not None and titled != heading:
        heading, first = titled, titled + 1
    elif wanted and header is None:
        header = True
    if header and heading is None:
        heading = first
        first += 1
    elif header is False and heading is not None:
        first = heading
    titles = None if heading is None or header is False else rows[heading]
    if heading is not None and titles and not all(map(looks_numeric, filter(None, titles))):
        text.skip_repeats_of(lines[heading])
    return Layout(delimiter, titles, lines[first] if first < len(lines) else None)


def _without_repeated_titles(lines: list[Line], delimiter: str) -> tuple[list[Line], list[list[str]]]:
    """With their fields. A repeat would make the titles look like names that recur."""
    rows = [line.fields(delimiter) for line in lines]
    if (first := next((line for line, row in zip(lines, rows, strict=True) if _are_titles(row)), None)) is None:
        return lines, rows
    kept = [n for n, line in enumerate(lines) if line is first or line.text.removeprefix("\ufeff") != first.text]
    return [lines[n] for n in kept], [rows[n] for n in kept]


def _heading(rows: list[list[str]]) -> tuple[int | None, int]:
    """The row of column titles, if any, and the row of the first entry.

    A row that may be a damaged entry counts as an entry, so that it is reported rather than skipped.
    """
    if not rows[0][0] and numbers_columns(rows[0][1:]):
        return 0, 1
    filled = [sum(map(bool, row)) for row in rows]
    width = _usual(filled)
    later = [row for row in rows[-max(len(rows) // 2, 1) :] if len(row) == len(rows[-1])]
    numeric = {c for c in range(len(rows[-1])) if 2 * sum(looks_numeric(r[c]) for r in later) > len(later)}

    def is_entry(n: int) -> bool:
        numbers = {c for c, field in enumerate(rows[n]) if looks_numeric(field)} & numeric
        return 0 in numbers or (bool(numbers) and (filled[n] >= width or filled[n] == len(numbers)))

    def recurs(n: int) -> bool:
        return any(not set(rows[n]).isdisjoint(filter(None, row)) for row in rows[n + 1 :])

    # Above the entries are words where the entries have numbers. Among names alone, only known titles tell.
    full = filled.index(width)
    first = next(filter(is_entry, range(len(rows))), full + 1)
    known = [n for n in range(first) if _are_titles(rows[n]) and (numeric or not recurs(n))]
    # pandas and R leave the column of row numbers, or of row names, untitled.
    needed = [width - (0 in numeric or not row[0]) for row in rows]
    wide = [n for n in range(first) if numeric and filled[n] > 1 and filled[n] >= needed[n]]
    if 0 in numeric:
        # Of several, the fullest: a row of units may have gaps.
        return max(known or wide, key=lambda n: (filled[n], n), default=None), first
    if known or (wide := [n for n in wide if not recurs(n)]):
        heading = (known or wide)[0]
        return heading, heading + 1
    return None, next((n for n in range(full) if filled[n] > 1), full)


def numbers_columns(row: list[str]) -> bool:
    """Whether the row is 0, 1, 2 and so on, which pandas writes above columns that have no titles."""
    return bool(row) and row == [str(number) for number in range(len(row))]


def _are_titles(row: list[str]) -> bool:
    titles = {plain_title(field) for field in row if field}
    ends = any(titles >= set(pair) for pair in ENDPOINT_TITLES)
    return len(titles) > 1 and (ends or titles <= INDEX_TITLES or plain_title(row[-1]) in VALUE_TITLES)


def _delimiter(lines: list[Line], blanks_first: bool) -> str:
    later = lines[len(lines) // 2 :]
    if blanks_first and all(
        len(row := line.fields()) > 1 and all(looks_numeric(f) and not f.endswith(",") for f in row) for line in later
    ):
        return BLANKS
    # Names may hold semicolons. Then those set off no number, while commas cut every line alike.
    in_names = len({len(line.fields(",")) for line in lines}) == 1 and len(lines[0].fields(",")) > 1
    in_names = in_names and not all(";" in line.text for line in lines)
    in_names = in_names and not any(looks_numeric(field) for line in later for field in line.fields(";"))
    for delimiter in "\t,|" if in_names else "\t;,|":
        if later and _usual([len(line.fields(delimiter)) for line in later]) > 1:
            return delimiter
    return BLANKS


def _usual(widths: Sequence[int]) -> int:
    """The commonest width; of several, the widest."""
    return max((count, width) for width, count in Counter(widths).items())[1]


def plain_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())
