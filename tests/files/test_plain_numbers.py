"""The parser for small tables of numbers gives what pandas gives, or leaves the table to it."""

import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizer import EinplanError
from optimizer._files import plain_numbers
from optimizer._files.options import Options
from optimizer._files.source import Source
from optimizer._files.text import Table, Text

ODD = ["", " ", "007", "+1", "-0", "-0.0", "1.", ".5", ".", "-", "1e", "e1", "1E+2", "1e999", "1e-999", "1-2", "1_0"]
ODD += ["nan", "#", "1 # x", '"1"', "\0", "\r", str(2**63 - 1), str(2**63), str(-(2**63)), str(2**64), "9" * 400]
WHOLE = st.integers(0, 99).map(str)
COLUMNS = [WHOLE, st.integers(-(2**63), 2**63 - 1).map(str), st.floats(allow_nan=False).map(repr)]
COLUMNS += [st.from_regex(r"-?[0-9]{1,25}\.[0-9]{0,25}(e-?[0-9]{1,3})?", fullmatch=True)]


@st.composite
def tables(draw):
    columns = draw(st.lists(st.sampled_from(COLUMNS) | st.just(WHOLE), min_size=1, max_size=3))
    rows = draw(st.lists(st.tuples(*columns).map(list), min_size=1, max_size=3))
    if draw(st.booleans()):  # so that the last row lies beyond the lines that are sampled
        rows = [list(rows[0]) for _ in range(200)] + rows
    if draw(st.booleans()):
        at = draw(st.integers(0, len(columns)))
        rows[-1][at : at + 1] = draw(st.lists(st.sampled_from(ODD), max_size=2))
    separator, end = draw(st.sampled_from(" \t,;")), draw(st.sampled_from(["\n", "\r\n"]))
    return end.join(map(separator.join, rows)) + end * draw(st.integers(0, 2)), separator.strip() or " "


def outcome(file, delimiter, quickly):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="error"):
        patch.setattr(plain_numbers, "is_worthwhile", lambda *_: quickly)
        try:
            text = Text(Source(file, Options()), rb"#[^\r\n]*")
            columns = Table(text, next(text.lines(), None), delimiter).columns
        except EinplanError as error:
            return str(error)
    return [(x.dtype, x.flags.writeable, repr(x.tolist())) for x in [column[:] for column in columns]]


@settings(max_examples=60, deadline=None)
@given(tables())
def test_it_agrees_with_pandas(tmp_path_factory, table):
    (file := tmp_path_factory.getbasetemp() / "plain.txt").write_bytes(table[0].encode())
    assert outcome(file, table[1], quickly=True) == outcome(file, table[1], quickly=False)


def test_it_takes_ordinary_tables():
    assert np.array_equal(plain_numbers.parse(b"1\t2\r\n3\t4\r\n", b"\t", [np.int64] * 2), [[1, 3], [2, 4]])
    assert np.array_equal(plain_numbers.parse(b"1,2.5\n-3,4e1", b",", [np.int64, np.float64]), [[1, -3], [2.5, 40]])


def test_large_files_and_many_files_go_to_pandas(monkeypatch):
    monkeypatch.delitem(sys.modules, "pandas", raising=False)
    monkeypatch.setattr(plain_numbers, "_bytes_left", 100)
    assert not plain_numbers.is_worthwhile(60, digits_only=False)
    assert [plain_numbers.is_worthwhile(length, True) for length in (101, 60, 60)] == [False, True, False]
