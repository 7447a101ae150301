import tarfile
from pathlib import Path

import pytest
import scipy.io

from optimizer._files import load

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


@pytest.mark.parametrize("name", ["bayer10", "bcsstk13", "bcspwr10", "young1c", "mhd1280b"])
def test_matrices_match_scipy(name):
    path = DATA / "matrices" / f"{name}.mtx.gz"
    ours, theirs = load(path), scipy.io.mmread(path, spmatrix=False)
    assert (ours.nnz, (ours != theirs).nnz) == (theirs.nnz, 0)


@pytest.mark.filterwarnings("ignore:.*self-loop")
@pytest.mark.parametrize(
    ("name", "edges"),
    [("email-Eu-core", 16_064), ("ca-GrQc", 14_484), ("facebook_combined", 88_234), ("email-Enron", 183_831)],
)
def test_graphs_have_their_published_edges(name, edges):
    assert load(DATA / "graphs" / f"{name}.txt.gz", simple_graph=True).sum() == 2 * edges


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [("umls", (135, 46, 135), 6529), ("FB15k-237", (14_541, 237, 14_541), 310_116)],
)
def test_knowledge_graphs(file, name, shape, count):
    with tarfile.open(DATA / "tensors" / f"{name}.tar.gz") as archive:
        triples = b"\n".join(archive.extractfile(part).read() for part in archive if part.isfile())
    tensor = load(file("triples.txt", triples))
    assert (tensor.shape, tensor.nnz) == (shape, count)
