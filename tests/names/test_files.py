"""Names through files and pipes, from Python and the command line."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import Labelled
from tests.arrays import densified

AWKWARD = sorted(
    [
        "=SUM(A1)",
        "+1",
        "-x",
        "@y",
        "'=kept",
        "it's",
        "007",
        "7",
        "1e3",
        "# 1",
        "a1 # b",
        'say "hi"',
        "a,b",
        "a;b",
        "NA",
        "é",
    ]
)
BILL = "t[u] = sum[i] P[i] * O[u,i]"


@pytest.fixture
def einplan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text("user,item,count\nann,tea,2\nbob,jam,1\nbob,tea,1\n")
    (tmp_path / "prices.csv").write_text("item,value\ntea,3.5\nwine,100\n")

    def run(*arguments, piped=b"", status=0):
        command = [sys.executable, "-m", "optimizer._cli", *arguments]
        done = subprocess.run(command, input=piped, capture_output=True, timeout=120)
        assert done.returncode == status, done.stderr.decode()
        return done.stderr.decode() if status else done.stdout

    return run


@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "tns", "csv", "tsv", "edges", "csv.gz"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_file_of_names_is_read_back_with_its_file(tmp_path, suffix, form):
    tensor = Labelled(form(np.array([[0, 1.5, 0], [2, 0, 0], [0, 0, 0]])), [["z", "b", "c"], ["b", "tea", "7"]])
    optimizer.save(path := tmp_path / f"a.{suffix}", tensor)
    back = optimizer.load(path, labels=True, names=True)
    assert back.labels == tensor.labels and (densified(back.array) == densified(tensor.array)).all()
    optimizer.save(path, np.eye(3))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("format", ["csv", "tsv", "edges", "csv.gz"])
def test_names_stay_text_in_a_table_and_come_back_as_they_were(tmp_path, format):
    tensor = Labelled(np.arange(2.0 * len(AWKWARD)).reshape(-1, 2), [AWKWARD, None])
    optimizer.save(path := tmp_path / f"a.{format}", tensor, labels=True)
    back = optimizer.load(path, labels=True)
    assert back.labels == tensor.labels and (densified(back.array) == tensor.array).all()
    if format == "csv":
        assert not [row for row in csv.reader(path.open()) if row[0].startswith(tuple("=+-@"))]


def test_a_large_labelled_result_is_written_in_blocks(einplan, tmp_path):
    (tmp_path / "v.csv").write_text("name,value\n" + "".join(f"n{n:03},{n + 1}\n" for n in range(600)))
    table = einplan("run", "i,j->ij", "v.csv", "--labels", "--result=dense", "--memory-limit=2MB").decode().splitlines()
    assert (len(table), table[1], table[-1]) == (1 + 600 * 600, "n000,n000,1", "n599,n599,360000")


@pytest.mark.parametrize("names", ['[["a"], null, null]', '[["a", "b", "c"]]', '{"a": 1}', '[["a", "a"]]', "["])
def test_a_file_of_names_that_does_not_fit_is_refused(tmp_path, names):
    np.save(tmp_path / "v.npy", np.ones(2))
    (tmp_path / "v.npy.names.json").write_text(names)
    with pytest.raises(optimizer.EinplanError, match=r"v\.npy\.names\.json"):
        optimizer.load_operands("i->", tmp_path / "v.npy")


@pytest.mark.parametrize("format", ["npy", "npz", "mtx", "tns", "csv", "npz.gz"])
def test_a_stream_that_cannot_seek_takes_every_format(tmp_path, format):
    class Pipe:
        def __init__(self):
            self.write = (taken := io.BytesIO()).write
            self.taken = taken

    optimizer.save(pipe := Pipe(), sp.csr_array([[0, 2.5], [1, 0]]), format=format)
    (tmp_path / "a").write_bytes(pipe.taken.getvalue())
    assert densified(optimizer.load(tmp_path / "a", format)).tolist() == [[0, 2.5], [1, 0]]


def test_columns_are_picked_by_title_or_number_and_keep_their_order(tmp_path):
    (path := tmp_path / "a.csv").write_text("Day,Source,Target,Note,Price paid\n1,a,b,x,2.5\n2,a,c,y,4\n")
    for columns in (["target", "source", "price paid"], [3, 2, 5], ["Target", "2", "Price paid"]):
        tensor = optimizer.load(path, columns=columns, labels=True)
        assert tensor.array.toarray()[:, 0].tolist() == [0, 2.5, 4]
    assert optimizer.load(path, columns=["source"], labels=True).array.toarray().tolist() == [2]
    with pytest.raises(ValueError, match=r"no column is titled 'cost'.*Day, Source"):
        optimizer.load(path, columns=["source", "cost"])


def test_a_title_as_it_is_written_wins_over_those_like_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("who,C++,C#,price,price %,%\nann,1,2,3,4,5\n")
    for value, title in enumerate(["C++", "C#", "price", "price %", "%"], 1):
        assert optimizer.load(path, columns=["who", title]).toarray().tolist() == [value]


def test_a_zero_under_a_name_is_printed(einplan, tmp_path):
    (tmp_path / "roads.csv").write_text("from,to,weight\na,b,0\nb,a,2\n")
    assert einplan("run", "ij->i", "roads.csv", "--semiring=min_plus") == b"a\t0.0\nb\t2.0\n"


def test_load_operands_takes_paths_and_columns_by_name(einplan):
    paths, columns = {"O": "orders.csv", "P": "prices.csv"}, {"O": ["item", "user", "count"]}
    (prices, orders), labels = optimizer.load_operands("t[u] = sum[i] P[i] * O[i,u]", paths, columns=columns)
    assert (labels["u"], (prices.toarray() @ orders).tolist()) == (["ann", "bob"], [7, 3.5])


def test_operands_by_name_and_one_file_for_all(einplan, tmp_path):
    assert einplan("run", BILL, "O=orders.csv", "P=prices.csv") == b"ann\t7.0\nbob\t3.5\n"
    assert "the operands are P, O" in einplan("run", BILL, "O=orders.csv", "Q=prices.csv", status=2)
    assert "the operands are P, O" in einplan("run", BILL, "O=orders.csv", "prices.csv", status=2)
    (tmp_path / "n=3.txt").write_text("0 1\n1 2\n2 0\n")
    assert einplan("run", "ij,jk,ki->", "n=3.txt", "--simple-graph") == b"6\n"


def test_what_one_run_writes_the_next_reads(einplan):
    einplan("run", "ui,i->u", "orders.csv", "prices.csv", "-o", "bill.csv")
    assert einplan("run", "u,ui->i", "bill.csv", "orders.csv") == b"jam\t3.5\ntea\t17.5\n"


def test_it_fits_in_a_pipe(einplan):
    piped = b"when;what;n;who\n1;tea;2;ann\n2;tea;1;bob\n"
    table = einplan("run", BILL, "O=-", "P=prices.csv", "--columns=O=who,what,n", "-o", "-", "--labels", piped=piped)
    assert table == b"i0 (names),value\nann,7.0\nbob,3.5\n"
    assert einplan("run", "u,u->", "-", piped=table) == b"61.25\n"
    packed = einplan("run", "ij->ij", "example:karate", "-o", "npz:-")
    assert einplan("run", "ij,jk,ki->", "npz:-", piped=packed) == b"270\n"
    assert len(einplan("run", "ij->ij", "example:karate", "-o", "tsv:-").splitlines()) == 1 + 156


def test_a_reader_that_leaves_ends_the_run_quietly(tmp_path):
    np.save(tmp_path / "v.npy", np.ones(500))
    command = f"{sys.executable} -m optimizer._cli run 'i,j->ij' v.npy -o - | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert (done.stdout, done.stderr) == ("i0,i1,value\n", "")


def test_results_that_cannot_be_written_are_refused_before_the_run(einplan, tmp_path):
    program = "n[i,j] = A[i,j] * 2; m = max[i,j] n[i,j]"
    assert "cannot hold m" in einplan("run", program, "example:karate", "-o", "q.mtx", status=2)
    assert "one table" in einplan("run", program, "example:karate", "-o", "-", status=2)
    assert "cannot hold names" in einplan("run", "ui->ui", "orders.csv", "-o", "q.npz", "--labels", status=2)
    assert not list(tmp_path.glob("q*"))


@pytest.mark.parametrize("suffix", ["csv", "tns"])
def test_a_distance_of_zero_is_written_as_an_entry(tmp_path, suffix):
    optimizer.einsum("ij->i", np.array([[0.0, 3], [2, 5]]), semiring="min_plus", out=tmp_path / f"least.{suffix}")
    assert optimizer.einsum("i->", optimizer.load(tmp_path / f"least.{suffix}"), semiring="min_plus") == 0
