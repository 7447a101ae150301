import numpy as np
import pytest

from optimizer import load_operands
from optimizer._errors import OptionError, ShapeError, SubscriptError


@pytest.fixture
def ones(tmp_path):
    def write(*shape):
        path = tmp_path / f"ones{shape}.npy"
        np.save(path, np.ones(shape))
        return path

    return write


def test_one_named_graph_is_one_object(file):
    path = file("g.txt", "cy ann\nann bob\nbob cy\nann dee\n")
    (a, b, c), labels = load_operands("ij,jk,ki->", path, str(path), path, simple_graph=True)
    assert a is b is c
    assert labels == {index: ["ann", "bob", "cy", "dee"] for index in "ijk"}
    assert (a @ b @ c).trace() == 6


def test_names_are_shared_by_index(file):
    ratings = file("r.csv", "user,film,value\nbob,up,2\nann,jaws,3\n")
    prices = file("p.csv", "film,value\nup,10\nalien,7\njaws,1\n")
    (r, p), labels = load_operands("uf,f->u", ratings, prices)
    assert labels == {"u": ["ann", "bob"], "f": ["alien", "jaws", "up"]}
    assert (r.toarray() @ p.toarray()).tolist() == [3, 20]


def test_sizes_come_from_the_other_operands(file, ones):
    tensor, other = file("t.tns", "1 2 1 5\n"), file("u.tns", "3 1 5\n")
    operands, labels = load_operands("ijk,jr,ks->irs", tensor, ones(7, 2), other)
    assert ([x.shape for x in operands], labels) == ([(1, 7, 3), (7, 2), (3, 1)], {})


def test_one_file_may_take_two_shapes(file, ones):
    path = file("t.tns", "1 1 5\n")
    (a, b, _), _ = load_operands("...j,...k,j", path, path, ones(3))
    assert (a.shape, b.shape) == ((1, 3), (1, 1))


def test_a_size_of_one_broadcasts(file, ones):
    (graph, _), _ = load_operands("ij,j->i", file("g.txt", "0 2\n"), ones(1))
    assert graph.shape == (3, 3)


def test_simple_graph_leaves_other_files_alone(file, ones):
    (graph, vector), _ = load_operands("ij,j->i", file("g.txt", "0 1\n"), ones(3), simple_graph=True)
    assert graph.toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert vector.tolist() == [1, 1, 1]


def test_subscripts_say_which_columns_are_indices(file):
    assert load_operands("i->", file("v.csv", "0,5\n1,6\n"))[0][0].toarray().tolist() == [5, 6]
    assert load_operands("hrt->", file("kg.txt", "0 1 2\n"))[0][0].shape == (1, 2, 3)


@pytest.mark.parametrize(
    "body",
    [
        "array real general\n3 1\n0\n5\n0\n",
        "coordinate real general\n3 1 1\n2 1 5\n",
        "coordinate real general\n1 3 1\n1 2 5\n",
    ],
)
def test_one_column_or_row_is_a_vector_where_the_subscripts_want_one(file, body):
    path = file("b.mtx", "%%MatrixMarket matrix " + body)
    (vector,), _ = load_operands("i", path)
    assert (vector if isinstance(vector, np.ndarray) else vector.toarray()).tolist() == [0, 5, 0]
    assert load_operands("ij", path)[0][0].ndim == 2


def test_different_guesses_of_the_base_are_reported(file):
    with pytest.warns(UserWarning, match="index_base"):
        load_operands("ij,jk", file("a.tns", "0 1 5\n"), file("b.tns", "1 1 5\n"))


def test_disagreements(file, ones):
    ids, named = file("ids.txt", "0 1\n5 0\n"), file("named.txt", "a b\n")
    with pytest.raises(ShapeError, match=r"ids.txt, line 2: axis 0 needs size 6.* size 3"):
        load_operands("ij,i", ids, ones(3))
    with pytest.raises(ShapeError, match=r"names in .*named.txt but integer ids in .*ids.txt"):
        load_operands("ij,jk", ids, named)
    with pytest.raises(ShapeError, match=r"has 2 names .* size 3"):
        load_operands("ij,j", named, ones(3))
    with pytest.raises(SubscriptError, match="2 operand"):
        load_operands("ij,j", ids)
    with pytest.raises(SubscriptError, match="has 2 axes"):
        load_operands("ijk", ones(2, 2))
    with pytest.raises(OptionError, match="simple_graph"):
        load_operands("i", ones(2), simple_graph=True)
    with pytest.raises(OptionError, match="unknown option 'base'"):
        load_operands("ij", ids, base=1)
