import numpy as np
import pytest

from optimizer._errors import FileFormatError, ShapeError
from optimizer._files import load


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1 1 1 2.5\n2 1 3 4\n", (2, 1, 3)),
        ("0 0 0 2.5\n1 0 2 4\n", (2, 1, 3)),
        ("# extended FROSTT format\n3 2\n4 5 6\n1 1 1 2.5\n2 1 3 4\n", (4, 5, 6)),
        ("; extended FROSTT format\n3 2\n4 5 6\n1 1 1 2.5\n2 1 3 4\n", (4, 5, 6)),
        ("sptensor\n3\n4 5 6\n2\n1 1 1 2.5\n2 1 3 4\n", (4, 5, 6)),
    ],
)
def test_headers_and_bases(file, text, shape):
    expected = np.zeros(shape)
    expected[0, 0, 0], expected[1, 0, 2] = 2.5, 4
    np.testing.assert_array_equal(load(file("t.tns", text)).toarray(), expected, strict=True)


def test_a_vector_is_not_taken_for_a_header(file):
    assert load(file("t.tns", "2 1\n3 7\n1 4\n")).toarray().tolist() == [4, 1, 7]
    assert load(file("t.tns", "2 1\n3 7\n1 1 4\n")).shape == (3, 7)


def test_options_settle_base_and_shape(file):
    path = file("t.tns", "1 2 5\n")
    assert load(path, index_base=0).toarray().tolist() == [[0, 0, 0], [0, 0, 5]]
    assert load(path, shape=(2, 2)).toarray().tolist() == [[0, 5], [0, 0]]
    with pytest.raises(ShapeError, match="line 1: axis 1 needs size 2"):
        load(path, shape=(1, 1))


def test_over_2_to_the_63_cells(file):
    far = 2**53 + 1
    tensor = load(file("t.tns", f"1 1 1 2\n{far} {far} {far} 3\n1 1 1 5\n"))
    assert tensor.shape == (far,) * 3
    assert (tensor.coords[0].tolist(), tensor.data.tolist()) == ([0, far - 1], [7, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 5\n2 2 2\n1 1 1 1\n", "line 1: the header promises 5"),
        ("3 1\n2 2 2\n1 3 1 1\n", "line 3: axis 1 needs size 3"),
        ("1 1 1 1\n1 -2 1 1\n", "line 2: found the index -2"),
        ("1 1 1 1\n1 x 1 1\n", "line 2: cannot read 'x'"),
        (f"1 1 1 1\n1 {10**30} 1 1\n", "line 2: the index"),
        ("sptensor\n3\n", "the header must give"),
    ],
)
def test_damage_is_named(file, text, message):
    with pytest.raises(FileFormatError, match=message):
        load(file("t.tns", text))
