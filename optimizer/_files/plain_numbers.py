"""Parsing a small table that is nothing but numbers, in less time than pandas takes to import.

It takes only text that can be read in one way, and refuses nothing: whatever it leaves goes to pandas.
"""

import sys
from collections.abc import Sequence

import numpy as np

_DIGITS, _MARKS = b"0123456789", b"+-.eE"
_UNSATURATED = 10**18  # NumPy reads an integer that is too large as the largest that fits
_SLOWER = 8  # times, measured on short fields, where a sign or a fraction leaves the numbers to Python

# Parsing this many digits here, and not in pandas, loses at most about half of the time that importing pandas takes.
_bytes_left = 8 << 20


def is_worthwhile(length: int, digits_only: bool) -> bool:
    """A process that reads file after file comes to pandas in the end."""
    global _bytes_left
    length *= 1 if digits_only else _SLOWER
    if "pandas" in sys.modules or length > _bytes_left:
        return False
    _bytes_left -= length
    return True


def parse(body: bytes, separator: bytes, types: Sequence[type]) -> list[np.ndarray] | None:
    """The columns, if each line is one finite number of each type, with one `separator` between them."""
    if b"\r" in body:
        body = body.replace(b"\r\n", b"\n")
    body = body.rstrip(b"\n") + b"\n"
    width, marks = len(types), body.translate(None, _DIGITS)
    outline = marks.translate(None, _MARKS)
    rows = len(outline) // width
    if outline != (separator * (width - 1) + b"\n") * rows:
        return None
    body = body.replace(separator, b" ")
    if len(marks) == len(outline) and np.float64 not in types and not body.isspace():
        numbers = np.fromstring(body, np.int64, sep=" ")
        if len(numbers) != rows * width or numbers.max() >= _UNSATURATED:
            return None
        return [numbers[column::width].copy() for column in range(width)]
    if len(fields := body.split()) != rows * width:
        return None
    try:
        columns: list[np.ndarray] = [
            np.fromiter(map(int if kind is np.int64 else float, fields[column::width]), kind, rows)
            for column, kind in enumerate(types)
        ]
    except (ValueError, OverflowError):
        return None
    return columns if all([np.isfinite(column).all() for column in columns]) else None
