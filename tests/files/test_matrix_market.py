import numpy as np
import pytest

from optimizer._errors import FileFormatError, ShapeError
from optimizer._files import load


@pytest.fixture
def mtx(file):
    return lambda kind, body: file("a.mtx", f"%%MatrixMarket matrix {kind}\n{body}")


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate pattern symmetric", "3 3 3\n1 1\n2 1\n3 2\n", [[1, 1, 0], [1, 0, 1], [0, 1, 0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 2 0\n2 1 1 3\n", [[2, 1 - 3j], [1 + 3j, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 5", [[0, -5], [5, 0]]),
        ("coordinate real symmetric", "2 2 2\n2 1 5\n1 2 5\n", [[0.0, 5.0], [5.0, 0.0]]),
        ("coordinate integer symmetric", "3 3 2\n2 1 5\n2 3 7\n", [[0, 5, 0], [5, 0, 7], [0, 7, 0]]),
        ("coordinate real general", "1 3 3\n1 1 1.5D+02\n1 2 +2\n1 3 -inf\n", [[150, 2, -np.inf]]),
        ("coordinate real general", "1 2 2\n1 1 1,5\n1 2 2\n", [[1.5, 2]]),
        ("coordinate integer general", "1 1 1\n1 1 1e3\n", [[1000]]),
        ("coordinate integer general", "1 1 1\n1 1 9007199254740993\n", [[2**53 + 1]]),
        ("COORDINATE Integer General", '% a "\n\n 1 2 2\r\n 1\t1  4 \r\n% b\n\n1 1 3\n\n', [[7, 0]]),
        ("coordinate real general", "1 2 0\n", [[0.0, 0.0]]),
        ("array integer general", "2 3\n1\n2\n3\n4\n5\n6\n", [[1, 3, 5], [2, 4, 6]]),
        ("array integer symmetric", "2 2\n1\n2\n3\n", [[1, 2], [2, 3]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2\n1 0\n2 1\n3 0\n", [[1, 2 - 1j], [2 + 1j, 3]]),
    ],
)
def test_kinds_and_spellings(mtx, kind, body, expected):
    matrix = load(mtx(kind, body))
    dense = matrix if kind.startswith("array") else matrix.toarray()
    np.testing.assert_array_equal(dense, np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("coordinate real unusual", "1 1 0\n", "line 1: expected a banner"),
        ("coordinate real general", "", "sizes is missing"),
        ("coordinate real general", "2 2\n", "line 2: expected the numbers"),
        ("coordinate real general", "2 2 99999999999999\n1 1 1\n", "line 2: the header claims more"),
        ("array real general", "9999999 9999999\n1\n", "line 2: the header claims more"),
        ("coordinate real general", f"{2**63} 2 0\n", "line 2: the header claims a size"),
        ("coordinate real general", "2 2 2\n1 1 1\n", "promises 2 entries, but the file has 1"),
        ("coordinate real general", "2 2 2\n1 1 1\n\n% c\n3 1 1\n", "line 6: the index 3 is beyond"),
        ("coordinate real general", "2 2 1\n0 1 1\n", "line 3: .* start at 1"),
        ("coordinate real general", "2 2 2\n1 1 1\n1 1.5 1\n", "line 4: the index 1.5"),
        ("coordinate real general", "2 2 2\n1 1 1\n1 2 1.5.2\n", "line 4: cannot read '1.5.2'"),
        ("coordinate real general", "2 2 2\n1 1 1\n1 2\n", "line 4: a field is missing"),
        ("coordinate real general", "2 2 2\n1 1 1\n1 2 3 4\n", "line 4: found 4 fields"),
        ("coordinate real general", "2 2 1\n1 1 1,234\n", "line 3: .* thousands separator"),
        ("coordinate pattern general", "2 2 1\n1 1 4\n", "line 3: expected 2"),
        ("coordinate integer general", "2 2 1\n1 1 1.5\n", "line 3: the value 1.5"),
        ("coordinate real symmetric", "2 3 0\n", "must be square"),
        ("coordinate real symmetric", "2 2 2\n2 1 5\n1 2 6\n", "line 3: .* disagree"),
        ("coordinate real skew-symmetric", "2 2 1\n1 1 5\n", "line 3: .* diagonal"),
    ],
)
def test_damage_is_named(mtx, kind, body, message):
    with pytest.raises(FileFormatError, match=f"a.mtx.*{message}"):
        load(mtx(kind, body))


def test_stored_zeros_are_kept(mtx):
    assert load(mtx("coordinate real general", "2 2 1\n1 1 0\n")).nnz == 1


def test_a_tall_matrix_needs_no_row_pointers(mtx):
    matrix = load(mtx("coordinate real general", f"{2**40} {2**40} 1\n{2**40} 1 2\n"))
    assert (matrix.format, matrix.shape, matrix.row.tolist()) == ("coo", (2**40, 2**40), [2**40 - 1])


def test_the_shape_option_must_match_the_header(mtx):
    with pytest.raises(ShapeError, match=r"states the shape \(2, 2\)"):
        load(mtx("coordinate real general", "2 2 0\n"), shape=(3, 3))
