import io

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizer import load, load_operands
from optimizer._errors import EinplanError

pytestmark = pytest.mark.filterwarnings("ignore:.*self-loop", "ignore:.*read as entries", "ignore:.*after the values")
quick = settings(derandomize=True, database=None, deadline=None, max_examples=80)


def archive(write, array):
    stream = io.BytesIO()
    write(stream, array)
    return stream.getvalue()


SEEDS = [
    ("mtx", b"%%MatrixMarket matrix coordinate complex hermitian\n3 3 3\n1 1 2 0\n2 1 1 3\n2 3 1 1\n"),
    ("mtx", b"%%MatrixMarket matrix array integer symmetric\n2 2\n1\n2\n3\n"),
    ("tns", b"# c\n3 2\n4 5 6\n1 1 1 2.5\n2 1 3 4\n"),
    ("tns", b"sptensor\n2\n4 5\n1\n1 1 2.5\n"),
    ("csv", b"title\nsource,target,weight\nann,bob,1.5\nbob,cy,2\n"),
    ("csv", b"0;1;2\n1;0;3\n"),
    ("csv", b"i0 (size 4),i1 (size 3),value\n0,1,2\n"),
    ("grid", b"a,b,c\n1,2.5,3\n4,5,6\n"),
    ("edges", b"# shape 3 5\n0\t4\t1\n"),
    ("edges", b"% sym\n0 1\n1 2\n"),
    ("edges", b"a\tr\tb\nb\ts\tc\n"),
    ("npy", archive(np.save, np.eye(2))),
    ("npz", archive(lambda s, a: sp.save_npz(s, a, compressed=False), sp.csr_array(np.eye(2)))),
]
PIECES = [*(bytes([c]) for c in b'\n\r\t ,;"#%-.0e1j\xff\0\x0b'), b"", b"nan", b"9" * 19, b"9" * 400, b"True"]
EDITS = st.lists(st.tuples(st.integers(1, 1300), st.integers(0, 8), st.sampled_from(PIECES)), max_size=4)
OPTIONS = st.dictionaries(st.sampled_from(["header", "values", "names", "simple_graph"]), st.booleans())


@pytest.mark.sampled
@pytest.mark.parametrize(("format", "seed"), SEEDS, ids=[format for format, _ in SEEDS])
@quick
@given(edits=EDITS, options=OPTIONS)
def test_damage_gives_a_valid_array_or_our_error(tmp_path_factory, format, seed, edits, options):
    data = bytearray(seed)
    for place, length, piece in edits:
        place %= len(data) + 1
        data[place : place + (len(piece) if format.startswith("np") else length)] = piece
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    try:
        array = load(path, format, **options)
    except EinplanError as error:
        assert str(path) in str(error)
        return
    assert array.dtype.kind in "biufc"
    if sp.issparse(array):
        coords = array.tocoo().coords
        assert len(set(zip(*coords, strict=True))) == array.nnz
        assert all(((ids >= 0) & (ids < size)).all() for ids, size in zip(coords, array.shape, strict=True))


NAMES = st.sampled_from(["ann", "Zoë", "NA", "null", "New York", "x_1", "o'neil", "a#b", "e5"])


@quick
@given(
    entries=st.dictionaries(st.tuples(NAMES, NAMES), st.floats(allow_nan=False), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quote=st.sampled_from(["", '"']),
    head=st.sampled_from([[], [["from", "to", "cost"]], [["A title"], ["x", "y", "z"]]]),
)
def test_named_tables_are_read_exactly(tmp_path_factory, entries, delimiter, newline, quote, head):
    rows = [*head, *([a, b, repr(value)] for (a, b), value in entries.items())]
    path = tmp_path_factory.getbasetemp() / "named.csv"
    path.write_bytes(newline.join(delimiter.join(quote + f + quote for f in row) for row in rows).encode())
    (matrix,), labels = load_operands("ij", path)
    coo = matrix.tocoo()
    found = {(labels["i"][i], labels["j"][j]): v for i, j, v in zip(*coo.coords, coo.data, strict=True)}
    assert found == entries
