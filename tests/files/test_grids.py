import numpy as np
import pandas as pd
import pytest

from optimizer import load, load_operands, save
from optimizer._errors import FileFormatError, OptionError

FLOATS = np.random.default_rng(0).random((4, 3))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t"), ("a.txt", " ")])
@pytest.mark.parametrize("array", [FLOATS, FLOATS[:, 0], np.arange(3.0)], ids=["matrix", "vector", "whole floats"])
def test_what_savetxt_writes_is_a_grid(tmp_path, name, delimiter, array):
    np.savetxt(tmp_path / name, array, delimiter=delimiter)
    np.testing.assert_array_equal(load(tmp_path / name), array, strict=True)


@pytest.mark.parametrize("columns", [["a", "b", "c"], None], ids=["titled", "numbered"])
@pytest.mark.parametrize("index", [True, False])
def test_what_pandas_writes_is_a_grid(tmp_path, columns, index):
    pd.DataFrame(FLOATS, columns=columns).to_csv(tmp_path / "a.csv", index=index)
    if columns or index:
        np.testing.assert_array_equal(load(tmp_path / "a.csv"), FLOATS, strict=True)
    else:
        with pytest.raises(FileFormatError, match=r"line 1: .* option header"):
            load(tmp_path / "a.csv")
    np.testing.assert_array_equal(load(tmp_path / "a.csv", header=True), FLOATS, strict=True)


@pytest.mark.parametrize(("name", "shape"), [("a.csv", (2, 2)), ("a.csv", (3, 3)), ("a.csv", (9, 8)), ("a.txt", (5,))])
def test_integers_that_may_be_either_need_an_option(tmp_path, name, shape):
    array = np.arange(1, np.prod(shape) + 1).reshape(shape)
    np.savetxt(tmp_path / name, array, "%d", ",")
    for read in (lambda: load(tmp_path / name), lambda: load_operands("ij"[: len(shape)], tmp_path / name)):
        with pytest.raises(FileFormatError, match=r"line 1: .* format to grid"):
            read()
    np.testing.assert_array_equal(load(tmp_path / name, "grid"), array, strict=True)


@pytest.mark.parametrize("text", ["a,b,c\n,(kg),(m)\nnan,0.5,-1\n2.5,3.5,4\n", "a;b;c\nNaN;0,5;−1\n2,5;3,5;4\n"])
def test_a_grid_as_people_save_it(file, text):
    np.testing.assert_array_equal(load(file("a.csv", text)), [[np.nan, 0.5, -1], [2.5, 3.5, 4]])


def test_a_long_table_of_integers_is_entries_and_says_so(file):
    with pytest.warns(UserWarning, match="read as entries"):
        assert load(file("g.csv", "0,1\n1,2\n2,0\n")).nnz == 3


@pytest.mark.filterwarnings("error")
def test_an_option_for_entries_settles_it(file):
    path = file("g.csv", "0,1\n1,2\n")
    assert load(path, values=False).nnz == 2
    assert load(path, simple_graph=True).nnz == 4


def test_a_grid_beside_another_format(file):
    (matrix, vector), _ = load_operands("ij,j", file("a.tns", "1 1 5\n"), file("x.csv", "1,2,3\n"), format="grid")
    assert (matrix.shape, vector.tolist()) == ((1, 3), [1, 2, 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("corner", "columns", "options"),
    [
        (None, ["Liver 2", "Liver 1"], {}),
        ("gene", ["s2", "s1"], {"format": "grid"}),
        ("gene", ["2024", "2023"], {"format": "grid", "header": True}),
    ],
)
def test_a_grid_with_names_meets_others_by_them(tmp_path, file, corner, columns, options):
    frame = pd.DataFrame([[1, 2], [0, 4], [5, 6]], pd.Index(["TP53", "NA", "EGFR"], name=corner), columns)
    frame.to_csv(tmp_path / "a.csv")
    weights = file("w.csv", "gene,factor\nTP53,10\nEGFR,100\n")
    (matrix, vector), labels = load_operands("gs,g->s", tmp_path / "a.csv", weights, **options)
    assert dict(zip(labels["s"], vector.toarray() @ matrix, strict=True)) == {columns[0]: 510, columns[1]: 620}


@pytest.mark.parametrize("text", ["gene,s1,s2\nTP53,1,2\nEGFR,3,4\n", "gene,a,b,c\nTP53,1,2,3\nEGFR,3,4,5\n"])
def test_what_may_be_a_grid_with_names_is_entries_and_says_so(file, text):
    with pytest.warns(UserWarning, match="read as ids; for a grid"):
        assert load(file("a.csv", text)).nnz == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,2023,2024\nTP53,1,2\n", "option header"),
        (",a,a\nx,1,2\n", "titled 'a'"),
        ("g,,a,b\nx,1,2,3\n", "header|title"),
    ],
)
def test_columns_without_names_of_their_own_are_refused(file, text, message):
    with pytest.raises(FileFormatError, match=message):
        load(file("a.csv", text), "grid")


def test_grids_are_not_written(tmp_path):
    with pytest.raises(OptionError, match="unknown format 'grid'"):
        save(tmp_path / "a.csv", FLOATS, format="grid")
