import datetime
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import Labelled, load, save

ORDERS = {"user": ["bob", "ann", "bob"], "item": ["007", "7", "7"], "count": [1, 2, 3]}


@pytest.fixture
def table(tmp_path):
    def write(columns):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=2)
        return tmp_path / "t.parquet"

    return write


def test_strings_are_names_whatever_they_spell(table):
    loaded = load(table(ORDERS), labels=True)
    assert [list(own) for own in loaded.labels] == [["ann", "bob"], ["007", "7"]]
    assert loaded.array.toarray().tolist() == [[0, 2], [1, 3]]


def test_columns_are_picked_and_the_rest_may_hold_anything(table):
    days = [datetime.date(2024, 3, day) for day in (2, 1, 2)]
    others = {"day": days, "price": [Decimal("0.10"), Decimal("901.23"), Decimal("0.20")], "tags": [[1], None, []]}
    loaded = load(table(ORDERS | others), columns=["day", "price"], labels=True)
    assert list(loaded.labels[0]) == ["2024-03-01", "2024-03-02"]
    assert loaded.array.toarray().tolist() == [901.23, 0.1 + 0.2]


def test_what_pandas_writes_reads_as_its_csv_does(tmp_path):
    frame = pd.DataFrame({"source": [0, 2, 1], "target": [1, 0, 2], "weight": np.float32([1.5, 2, 3])}).iloc[[2, 0, 1]]
    for own in (frame, frame.astype({"source": "category"}), frame[["source", "target"]], frame[:0]):
        own.to_parquet(tmp_path / "t.parquet")
        own.to_csv(tmp_path / "t.csv", index=False)
        np.testing.assert_array_equal(*[load(tmp_path / f"t.{kind}").toarray() for kind in ("parquet", "csv")])


def test_saving_keeps_the_shape_the_type_and_the_names(tmp_path):
    matrix = sp.csr_array(np.int8([[0, 2, 0], [1, 0, 0]]))
    for array in (Labelled(matrix, [["=a", "b"], None]), Labelled(matrix, [None, None])):
        save(tmp_path / "t.parquet", array, labels=True)
        loaded = load(tmp_path / "t.parquet", labels=True)
        assert loaded.dtype == np.int8 and loaded.array.toarray().tolist() == matrix.toarray().tolist()
        assert list(loaded.labels[0] or ()) == list(array.labels[0] or ())


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"count": [1, None, 3]}, "row 2: the column 'count' is null"),
        ({"user": [0, 1, -4]}, "row 3: found the index -4"),
        ({"item": [[1], [2], []]}, "'item' is nested"),
    ],
)
def test_a_fault_is_named(table, changed, message):
    with pytest.raises(optimizer.EinplanError, match=rf"t\.parquet.*{message}"):
        load(table(ORDERS | changed))


def test_a_file_that_is_cut_short_or_unpacks_to_too_much(table, file, tmp_path):
    with pytest.raises(optimizer.EinplanError, match=r"cut\.parquet: not a readable Parquet file"):
        load(file("cut.parquet", table(ORDERS).read_bytes()[:-20]))
    pq.write_table(pa.table({"i": np.zeros(10**6, int), "value": np.ones(10**6)}), tmp_path / "runs.parquet")
    with pytest.raises(MemoryError, match="max_unpacked_bytes"):
        load(tmp_path / "runs.parquet", max_unpacked_bytes=1e6)


def test_a_missing_library_names_its_extra(table, monkeypatch):
    path = table(ORDERS)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(optimizer.EinplanError, match="extra 'parquet'"):
        load(path)
