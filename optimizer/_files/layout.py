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
    titles: list[str] | None  # in lower case, letters and digits only
    start: Line | None  # None where there are no entries


def find_layout(text: Text, blanks_first: bool) -> Layout:
    lines = list(islice(text.lines(), _SAMPLE_LINES))
    if lines and (declared := re.fullmatch(r"sep=([,;|\t])", lines[0].text)):  # Excel's hint
        delimiter, lines = declared[1], lines[1:]
    else:
        delimiter = _delimiter(lines, blanks_first)
    if not lines:
        return Layout(delimiter, None, None)
    rows = [line.fields(delimiter) for line in lines]
    filled = [[field for field in row if field] for row in rows]
    width = _usual([len(row) for row in filled])
    full = next(n for n, row in enumerate(filled) if len(row) == width)
    header = text.source.options.header

    # Titles and the header have words in the columns where the entries have numbers.
    later = [row for row in rows[len(rows) // 2 :] if len(row) == len(rows[-1])]
    numeric = [c for c in range(len(rows[-1])) if 2 * sum(looks_numeric(r[c]) for r in later) > len(later)]
    first = next((n for n, row in enumerate(rows) if _is_entry(row, numeric, width)), full)
    if not numeric:
        first = full
        titles = set(map(_plain, filled[full]))
        recurs = any(not set(filled[full]).isdisjoint(row) for row in filled[full + 1 :])
        known = titles <= INDEX_TITLES | VALUE_TITLES or any(titles >= set(p) for p in ENDPOINT_TITLES)
        if (known or (len(rows) == 1 and _plain(rows[0][-1]) in VALUE_TITLES)) and not recurs:
            first += 1
    has_header = first > 0 and width - 1 <= len(filled[first - 1]) <= width and len(filled[first - 1]) > 1
    if header and not has_header:
        first, has_header = first + 1, True
    elif header is False and has_header:
        first, has_header = first - 1, False
    if not has_header and 0 not in numeric and any(len(row) > 1 for row in filled[:first]):
        first = 0  # among names, a stray line cannot be told from a damaged entry
    titles_found = list(map(_plain, rows[first - 1])) if has_header else None
    return Layout(delimiter, titles_found, lines[first] if first < len(lines) else None)


def _is_entry(row: list[str], numeric: list[int], width: int) -> bool:
    """A damaged entry counts too, so that it is reported rather than skipped as a title."""
    if looks_numeric(row[0]) and 0 in numeric:
        return True
    return sum(map(bool, row)) == width and any(looks_numeric(row[c]) for c in numeric if c < len(row))


def _delimiter(lines: list[Line], blanks_first: bool) -> str:
    later = lines[len(lines) // 2 :]
    if blanks_first and all(
        len(row := line.fields()) > 1 and all(looks_numeric(f) and not f.endswith(",") for f in row)
        for line in later
    ):
        return BLANKS
    for delimiter in "\t;,|":
        if later and _usual([len(line.fields(delimiter)) for line in later]) > 1:
            return delimiter
    return BLANKS


def _usual(widths: Sequence[int]) -> int:
    """The commonest width; of several, the widest."""
    return max((count, width) for width, count in Counter(widths).items())[1]


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())
