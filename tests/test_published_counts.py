import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from tests import real_data
from tests.arrays import needs_data

pytestmark = needs_data
TRIANGLES = {
    "email-Eu-core": 105_461,
    "ca-GrQc": 48_260,
    "facebook_combined": 1_612_010,
    "ca-CondMat": 173_361,
    "email-Enron": 727_044,
}


@pytest.mark.parametrize("name", TRIANGLES)
def test_triangles(name):
    graph = real_data.graph(name)
    profile = optimizer.analyze("ij,jk,ki->", graph, graph, graph)
    assert profile.result == 6 * TRIANGLES[name]
    if name == "email-Enron":
        assert [step.executor for step in profile.steps] == ["compiled"]


@pytest.mark.parametrize(("backend", "convert"), [("auto", np.asarray), ("compiled", sp.coo_array)])
def test_yeast_queries_with_distinct_labels(backend, convert):
    adjacency, labels, queries = real_data.yeast()
    adjacency = optimizer.Tensor(adjacency)
    distinct = [query for query in queries.values() if len(set(query[0])) == len(query[0])]
    assert len(distinct) == 84
    for wanted, edges, published in distinct:
        arguments = [part for edge in edges for part in (adjacency, edge)]
        arguments += [part for vertex, label in enumerate(wanted) for part in (convert(labels == label), [vertex])]
        assert optimizer.einsum(*arguments, [], backend=backend) == published
