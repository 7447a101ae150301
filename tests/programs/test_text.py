"""Programs in index notation, in Python and on the command line."""

import json
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer._cli import main
from tests.arrays import SCHEDULERS
from tests.programs.trees import assert_same

D = np.array([[1.0, 0, -2], [0, 0, 0], [3, 4, 0]])
A, v = sp.csr_array(D), np.array([1.0, 2, 4])


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y[i] = sum[j] A[i,j] * v[j] + v[i]", D @ v + v),
        ("y[i] = 2 * sum[j] A[i,j] * v[j] / 4 -\n v[i]  # a comment", D @ v / 2 - v),
        ("B[j,i] = A[i,j] / v[i]", (D / v[:, None]).T),
        ("y[i] = -A[i,i]^2 + v[i]**-1", -(np.diag(D) ** 2) + 1 / v),
        ("t = max[row] min[column] (A[row,column] - v[column])", (D - v).min(axis=1).max()),
        ("y[i] = any[j] (A[i,j] >= v[j])", (v <= D).any(axis=1)),
        ("y[j] = log(sum[i] exp(A[i,j])) * sqrt(v[j])", np.log(np.exp(D).sum(axis=0)) * np.sqrt(v)),
        ("B[i,j] = maximum(abs(A[i,j]), minimum(v[j], 1.5))", np.maximum(abs(D), np.minimum(v, 1.5))),
        ("let d[i] = sum[j] A[i,j]; y[j] = d[j] * v[j] * 10^20", D.sum(axis=1) * v * 1e20),
        ("y[i] = (sum[j] A[i,j]) * (sum[j] v[j])", D.sum(axis=1) * v.sum()),
    ],
)
def test_text_means_what_numpy_does(text, expected, scheduler):
    assert_same(optimizer.einsum(text, A, v, scheduler=scheduler), expected)


def test_several_results_come_as_a_tuple():
    degrees, total = optimizer.einsum("d[i] = sum[j] A[i,j]\n\nt[] = sum[i] d[i]^2\n", A, dtype="complex128")
    assert_same(degrees, D.sum(axis=1) + 0j)
    assert_same(total, np.complex128(50))


def test_text_on_lazy_operands_is_lazy():
    product = optimizer.einsum("y[i] = sum[j] A[i,j] * v[j]", optimizer.lazy(A), v)
    assert_same(optimizer.compute(product + 1), D @ v + 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y[i] = sum[j] A[i,j] *", "ends too early"),
        ("y[i] = A[i,j] $ v[j]", "line 1, column 15"),
        ("y[i] = __import__('os') + A[i,i] * v[i]", "unexpected"),
        ("y[i] = A[i,j] * v[j]", r"right side has \[i,j\]"),
        ("y[i] = sum[k] A[i,i] * v[i]", "distinct indices"),
        ("y[i] = A[i] * v[i]", "A has 2 axes"),
        ("y[i] = sine(A[i,i]) * v[i]", "no function sine; the nearest are sin"),
        ("y[i] = exp(A[i,i], v[i])", "takes 1 argument"),
        ("y[i] = A[i,i]", "1 operand"),
        ("v[i] = A[i,i] * v[i]", "new name"),
        ("let y[i] = A[i,i] * v[i]", "without 'let'"),
        ("y[i] = " + "(" * 200 + "A[i,i] * v[i]" + ")" * 200, "nested more than 100"),
        ("y[i] = " + "-" * 5000 + "A[i,i] * v[i]", "nested more than 100"),
        ("y[i] = A[i,i]" + " + v[i]" * 5000, "20,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_text_is_refused_with_its_cause(text, words):
    with pytest.raises(optimizer.EinplanError, match=words):
        optimizer.einsum(text, A, v)


def test_sizes_that_differ_are_named():
    with pytest.raises(ValueError, match="index 'j' has size 3 in one place but 2"):
        optimizer.einsum("y[i] = sum[j] A[i,j] * v[j]", A, v[:2])


@pytest.fixture
def einplan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["einplan", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code or 0, printed.out, printed.err

    return run


def test_the_command_line_plans_runs_and_compares(einplan, tmp_path):
    optimizer.save("A.mtx", A)
    optimizer.save("v.npy", v)
    query = "L[] = sum[i,j] (A[i,j] - v[i]*v[j])^2", "A.mtx", "v.npy"
    answer = f"{((D - np.outer(v, v)) ** 2).sum()}\n"
    assert einplan("run", *query) == (0, answer, "")
    (tmp_path / "plan.json").write_text(einplan("plan", *query, "--json")[1])
    assert einplan("run", *query, "--plan", "plan.json", "--analyze")[:2] == (0, answer)
    assert einplan("run", query[0].replace("-", "+"), *query[1:], "--plan", "plan.json")[0] == 2
    assert einplan("run", "ij,j", *query[1:], "--plan", "plan.json")[0] == 2
    assert json.loads(einplan("compare", *query, "--json")[1])["agree"] is True
    assert einplan("run", query[0], "A.mtx")[0] == 2


def test_several_results_keep_their_names(einplan, tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\nada,bob\nada,cy\nbob,cy\n")
    query = "degree[node] = sum[j] A[node,j]; most[] = max[i] degree[i]", "edges.csv"
    assert einplan("run", *query)[1] == "degree:\nada\t2\nbob\t1\nmost = 2\n"
    assert einplan("run", *query, "-o", "out.npy")[1] == "most = 2\n"
    assert (np.load("out.degree.npy")[:2].tolist(), np.load("out.most.npy")) == ([2, 1], 2)
    assert json.loads((tmp_path / "out.degree.npy.names.json").read_text())[0][:2] == ["ada", "bob"]


def test_files_agree_on_the_indices_that_meet(tmp_path):
    for name, rows in {"X": "1 1 1.0\n", "Y": "2 4 1.0\n", "Z": "7 1.0\n"}.items():
        (tmp_path / f"{name}.tns").write_text(rows)
    text = "s[] = (sum[i,j] (X[i,j] + Y[i,j])) * sum[j] Z[j]"
    operands, _ = optimizer.load_operands(text, *(tmp_path / f"{name}.tns" for name in "XYZ"))
    assert [operand.shape for operand in operands] == [(2, 4), (2, 4), (7,)]
