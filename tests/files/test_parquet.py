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
from tests.arrays import densified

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


KEYED = pd.DataFrame({"user": [1, 2, 3], "item": [2, 0, 2], "spent": [10.5, 20, 80]})
WIDE = pd.DataFrame({"a": [1.5, 2.5], "b": [3.5, 4.5], "c": [0.5, 0.25]})


@pytest.mark.parametrize(
    "frame",
    [
        KEYED.set_index("user"),
        KEYED.iloc[[2, 0, 1]].set_index("user"),
        KEYED.groupby(["user", "item"]).sum(),
        KEYED[["spent"]].set_axis(["x", "y", "z"]),
        WIDE.set_axis(["g1", "g2"]),
        WIDE,
        KEYED.assign(user=pd.date_range("2024-01-01", periods=3, unit="ns")),
        KEYED.assign(user=pd.date_range("2024-01-01", periods=3, freq="h", unit="ms")),
    ],
)
def test_a_frame_with_its_index_reads_as_its_csv_does(tmp_path, frame):
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    ours, theirs = [load(tmp_path / f"t.{kind}", labels=True) for kind in ("parquet", "csv")]
    np.testing.assert_array_equal(densified(ours.array), densified(theirs.array))
    assert [list(own or ()) for own in ours.labels] == [list(own or ()) for own in theirs.labels]


@pytest.mark.parametrize(("values", "total"), [(np.int8([100, 100]), 200), ([True, True], 2)])
def test_repeated_rows_add_up_without_wrapping(table, values, total):
    assert load(table({"i": [0, 0], "j": [0, 0], "value": values})).toarray().tolist() == [[total]]


def test_delta_coded_strings_are_read_within_the_cap(tmp_path):
    def written(columns):
        options = {"use_dictionary": False, "column_encoding": {"user": "DELTA_BYTE_ARRAY"}}
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    assert load(written(ORDERS)).toarray().tolist() == [[0, 2], [1, 3]]
    with pytest.raises(MemoryError, match="max_unpacked_bytes"):
        load(written({"user": ["a" * 2000] * 3000, "value": np.ones(3000)}), max_unpacked_bytes=1e6)


def test_wide_fixed_columns_count_towards_the_cap(tmp_path):
    pq.write_table(pa.table({"id": pa.array([b"a" * 2000] * 3000, pa.binary(2000))}), tmp_path / "t.parquet")
    with pytest.raises(MemoryError, match="max_unpacked_bytes"):
        load(tmp_path / "t.parquet", max_unpacked_bytes=1e6)


@pytest.mark.parametrize("keys", [[], ["user"], ["year", "user"]])
def test_a_folder_of_parts_is_one_table(tmp_path, keys):
    frame = pd.DataFrame({"user": list("abab"), "year": [0, 0, 2, 2], "item": [1, 0, 1, 1], "count": [1.5, 2, 3, 4]})
    (folder := tmp_path / "orders.parquet").mkdir()
    for number, part in enumerate([frame[:3], frame[3:]]):
        part.to_parquet(folder if keys else folder / f"part-{number}.parquet", partition_cols=keys or None, index=False)
    (folder / "_SUCCESS").touch()
    table = optimizer.load(folder, columns=["user", "year", "item", "count"], labels=True)
    assert sorted(table.labels[0]) == ["a", "b"]
    rows = table.array.toarray()[[list(table.labels[0]).index(user) for user in "ab"]]
    assert rows.tolist() == [[[0, 1.5], [0, 0], [0, 3]], [[2, 0], [0, 0], [0, 4]]]
    assert optimizer.load(folder, labels=True).array.sum() == 10.5
    with pytest.raises(optimizer.EinplanError, match="unpacks to more"):
        optimizer.load(folder, labels=True, max_unpacked_bytes=100)
    frame[["item", "count"]].astype(str).to_parquet(folder / "stray.parquet")
    with pytest.raises(optimizer.EinplanError, match=r"stray\.parquet"):
        optimizer.load(folder, labels=True)


@pytest.mark.parametrize("codes", [["007", "7", "010"], ["3", "1", "2"]])
def test_a_folder_gives_the_names_that_one_file_does(tmp_path, codes):
    days = pd.to_datetime(["2024-01-01 00:00", "2024-01-01 00:00", "2024-01-02 09:30"])
    frame = pd.DataFrame({"zip": [codes[0], codes[1], codes[1]], "day": days, "count": [1, 2, 4]})
    frame.to_parquet(tmp_path / "one.parquet")
    frame.to_parquet(tmp_path / "parts.parquet", partition_cols=["zip"])
    one, parts = (load(tmp_path / name, labels=True) for name in ("one.parquet", "parts.parquet"))
    assert list(map(list, parts.labels)) == list(map(list, one.labels))
    np.testing.assert_array_equal(parts.array.toarray(), one.array.toarray())


def test_parts_are_read_in_counting_order(tmp_path):
    grid = np.arange(24.0).reshape(12, 2) + 0.5
    for number, row in enumerate(grid):
        pd.DataFrame([row], columns=["a", "b"]).to_parquet(tmp_path / f"part.{number}.parquet")
    np.testing.assert_array_equal(
        load(
            tmp_path,
            format="parquet",
        ),
        grid,
    )


@pytest.mark.parametrize("key", ["user", "item", "stars"])
def test_keys_keep_their_places_or_their_order_is_told(tmp_path, key):
    frame = pd.DataFrame({"user": [0, 1, 4], "item": [1, 0, 2], "stars": [5, 4, 3]})
    expected = sp.coo_array((frame.stars, (frame.user, frame.item))).toarray()
    frame.to_parquet(tmp_path / "pandas.parquet", partition_cols=[key])
    np.testing.assert_array_equal(load(tmp_path / "pandas.parquet").toarray(), expected)
    frame.set_index(["user", "item"]).to_parquet(tmp_path / "indexed.parquet", partition_cols=[key])
    np.testing.assert_array_equal(load(tmp_path / "indexed.parquet").toarray(), expected)
    pq.write_to_dataset(pa.table(frame.to_dict("list")), folder := tmp_path / "plain.parquet", [key])
    np.testing.assert_array_equal(load(folder, columns=list(frame)).toarray(), expected)
    with pytest.warns(UserWarning, match=f"in the order {key}, "):
        load(folder)
    (folder / "_delta_log").mkdir()
    with pytest.raises(optimizer.EinplanError, match="Delta Lake"):
        load(folder)


def test_dasks_row_numbers_are_no_axis(tmp_path):
    frame = pd.DataFrame({"i": [0, 1, 2, 10], "j": [1, 0, 2, 1], "value": [1.0, 2, 3, 4]})
    frame.index = pd.Index([0, 1, 3, 7], name="__null_dask_index__")
    for number in (0, 1):
        frame.iloc[number::2].to_parquet(tmp_path / f"part.{number}.parquet")
    assert load(tmp_path, format="parquet").shape == (11, 3)
