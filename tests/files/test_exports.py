"""Files as other programs and spreadsheets write them."""

import networkx
import numpy as np
import pytest
import pyttb

from optimizer import EinplanError, load
from tests.arrays import densified


@pytest.mark.parametrize("body", ["coordinate real general\n4 1\n3 2.5\n", "array real general\n4\n0\n0\n2.5\n0\n"])
def test_a_matrix_market_vector(file, body):
    assert densified(load(file("v.mtx", "%%MatrixMarket vector " + body))).tolist() == [0, 0, 2.5, 0]


def test_a_matrix_market_vector_with_an_index_past_its_end(file):
    with pytest.raises(EinplanError, match=r"v\.mtx, line 3: axis 0 needs size 5"):
        load(file("v.mtx", "%%MatrixMarket vector coordinate pattern general\n4 1\n5\n"))


@pytest.mark.parametrize(("kind", "shape"), [(pyttb.tensor, (2, 3, 4)), (pyttb.tensor, (2, 3)), (np.asarray, (2, 3))])
def test_what_pyttb_exports(tmp_path, kind, shape):
    array = np.arange(np.prod(shape)).reshape(shape) / 4
    pyttb.export_data(kind(array), str(tmp_path / "t.tns"))
    np.testing.assert_array_equal(load(tmp_path / "t.tns"), array)


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_what_networkx_writes(tmp_path, delimiter):
    graph = networkx.DiGraph()
    graph.add_edges_from(
        [(0, 1, {"weight": 4}), (1, 2), (2, 0, {"note": "'weight': 9, }", "weight": np.float64(-0.5)})]
    )
    graph.add_edge(2, 1, inner={"weight": 8})
    networkx.write_edgelist(graph, path := tmp_path / ("g.txt" if delimiter == " " else "g.csv"), delimiter=delimiter)
    assert load(path).toarray().tolist() == [[0, 4, 0], [0, 0, 1], [-0.5, 1, 0]]


def test_no_attribute_is_evaluated(file):
    path = file("g.txt", "0 1 {}\n1 2 {'weight': exit(3)}\n")
    with pytest.raises(EinplanError, match="line 2: expected a dictionary whose weight is a number"):
        load(path)
    assert load(path, values=False).sum() == 2


def test_a_long_integer_is_exact_or_is_said_not_to_be(file):
    assert load(file("t.tns", "1 1 9007199254740993\n2 2 1e3\n")).data.tolist() == [9007199254740993, 1000]
    with pytest.warns(UserWarning, match="line 1: 9007199254740993 is rounded"):
        assert load(file("t.tns", "1 1 9007199254740993\n2 2 0.5\n")).data[1] == 0.5


ROWS = "ann,tea,2\nbob,jam,1\nbob,tea,4\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"user,item,count\n{ROWS}Total,,7\n", "line 5.*row of totals"),
        (f"user,item,count\n{ROWS},,7\n", "line 5.*row of totals"),
        ("i,j,value\n0,1,2\n1,0,1\n1,1,4\nTotal,,7\n", "line 5.*row of totals"),
        (f"user,item,count\n,,kg\n{ROWS}", "line 2.*row of units"),
        (f"user,item,count\nname,name,pieces\n{ROWS}", "line 2.*further titles"),
    ],
)
def test_a_row_that_is_no_entry_is_called_what_it_seems_to_be(file, text, message):
    with pytest.raises(EinplanError, match=message):
        load(file("t.csv", text))


def test_a_full_row_of_totals_brings_a_warning(file):
    with pytest.warns(UserWarning, match="line 4: this seems to be a row of totals"):
        assert load(file("t.csv", "item,value\ntea,2\njam,1\nTotal,3\n")).sum() == 6


def test_two_rows_of_titles(file):
    assert load(file("t.csv", f"Who,,How many\nuser,item,count\n{ROWS}")).sum() == 7


@pytest.mark.parametrize(
    ("contents", "line"), [(",x,y\na,1,2\nb,3,4\nTotal,4,6\n", 4), ("item,value\nTotal,3\na,1\nb,2\n", 2)]
)
def test_totals_in_a_grid_or_at_the_top_bring_a_warning(file, contents, line):
    with pytest.warns(UserWarning, match=f"line {line}: this seems to be a row of totals"):
        load(file("t.csv", contents))


def test_only_what_networkx_writes_is_taken_for_attributes(file):
    assert load(file("g.txt", "source target attrs\n0 1 {'weight': 4}\n")).toarray().tolist() == [[0, 4], [0, 0]]
    assert load(file("t.csv", 'a,x,{"k": 1}\nb,y,{"k": 2}\n'), header=False).shape == (2, 2, 2)
    with pytest.raises(EinplanError, match="weight is a number"):
        load(file("g.txt", "0 1 {'weight': np.exp(2)}\n"))
