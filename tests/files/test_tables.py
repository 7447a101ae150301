import gzip

import numpy as np
import pytest

from optimizer._errors import FileFormatError
from optimizer._files import load

WEIGHTED = [[0, 1.5], [2, 0], [0, 3]]
PATH = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "contents",
    [
        "0,1,1.5\n1,0,2\n2,1,3\n",
        "\ufeffi,j,value\r\n0,1,1.5\r\n1,0,2\r\n2,1,3",
        "i,j,value\r0,1,1.5\r1,0,2\r2,1,3\r",
        "Report 2024,,\n\nrow,col,x\n0,1,1.5\n,,\n1,0,2\n# note, too\n2,1,3\n\n",
        "i,j,value\n,(id),(kg)\n0,1,1.5\n1,0,2\n2,1,3\n",
        ",user,film,stars\n0,ann,y,1.5\n1,bob,x,2\n2,cy,y,3\n",
        "sep=;\ni;j;Wert\n0;1;1,5\n1;0;2\n2;1;3\n",
        '"i","j","v"\n"0","1","1.5"\n"1","0","2"\n"2","1","3"\n',
        "i, j, v,\n0, 1 , 1.5,\n1, 0, 2,\n2, 1, 3,\n",
        ",i,j,value\n0,0,1,1.5\n1,1,0,2\n2,2,1,3\n",
        "value\ti\tj\n1.5\t0\t1\n2\t1\t0\n3\t2\t1\n",
        "0.0e+00 1.0e+00 1.5\n1.0 0.0 2\n2.0 1.0 3\n",
        'user,film,stars\nann,"Up, up",1.5\nbob,NA,2\ncy,"Up, up",3\n',
        "value,col,row\n1.5,1,0\n2,0,1\n3,1,2\n",
        "a,b,c\n,(id),(kg)\n0,1,1.5\n1,0,2\n2,1,3\n",
        ",0,1,2\n0,0,1,1.5\n1,1,0,2\n2,2,1,3\n",
        "#a,y,1.5\n#b,x,2\n#c,y,3\n",
    ],
)
def test_one_table_as_people_save_it(file, contents):
    assert load(file("t.csv", contents)).toarray().tolist() == WEIGHTED


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("g.txt", "# Nodes: 3\r\n# From\tTo\r\n0\t1\r\n1 2\r\n"),
        ("G.TXT.GZ", gzip.compress(b"0 1\n1 2\n", mtime=0)),
        ("packed.edges", gzip.compress(b"0,1\n1,2\n", mtime=0)),
        ("out.name", "% asym positive\n% 2 3 3\n0 1 1 1262304000\n1 2 1 1262304001\n"),
        ("g.edgelist", "0 1 {}\n1 2 {}\n"),
        ("g.txt", "a b\nb c\n"),
        ("g.txt", "New York\tOslo\nOslo\tSan Jose\n"),
        ("g.txt", "from to\n0 1\n1 2\n"),
        ("g.txt", "0 1 # first\n1 2\n"),
        ("g.csv", "u,v\nann,b\u00e9a\nbe\u0301a,cy\n"),
        ("g.csv", "source,target,timestamp\n0,1,77\n1,2,78\n"),
        ("g.csv", "source,target,date\nann,bob,2024-03-01\nbob,cy,2024-03-02\n"),
        ("g.csv", "node_1,node_2\n0,1\n1,2\n"),
        ("g.csv", "source,target\nann,bob\nbob,cy\n"),
        ("g.csv", "ann,bob\nbob,cy\n"),
        ("g.csv", "Target,Source,Type,Id,Weight\n1,0,Directed,7,1\n2,1,Directed,8,1\n"),
    ],
)
def test_one_graph_as_people_save_it(file, name, contents):
    graph = load(file(name, contents))
    assert (graph.format, graph.dtype, graph.toarray().tolist()) == ("csr", np.int64, PATH)


def test_a_column_after_the_values_is_an_index_only_if_the_caller_expects_one(file):
    path = file("r.csv", "userId,movieId,rating,timestamp\n0,1,1.5,7\n1,0,2,8\n2,1,3,9\n")
    with pytest.warns(UserWarning, match="ignored .* 'timestamp'"):
        assert load(path).toarray().tolist() == WEIGHTED
    assert load(path, shape=(3, 2)).toarray().tolist() == WEIGHTED
    assert load(path, shape=(3, 2, 10))[2, 1, 9] == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "names", [["Opus 5 # 2", "Opus 5 # 3"], ["2024-03-01", "2024-04"], ["a;b", "c;d"], ["5 # 2, live", "x"]]
)
@pytest.mark.parametrize("titles", ["who,what,count\n", "count,who,what\n"])
def test_names_that_look_like_something_else(file, names, titles):
    fields = [f'"{name}"' if "," in name else name for name in names]
    rows = [titles.replace("who", "ann").replace("what", field).replace("count", "2") for field in fields]
    tensor = load(file("t.csv", titles + "".join(rows)), labels=True)
    assert (list(tensor.labels[1]), tensor.array.toarray().tolist()) == (names, [[2, 2]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("contents", ["a,b,1.5 # one, two\nb,c,2\n", "a;b;1,5  # one\nb;c;2\n# from;to;weight\n"])
def test_a_comment_may_follow_a_number(file, contents):
    assert load(file("t.csv", contents)).data.tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("name", "contents", "line"),
    [
        ("t.csv", "what,food,amount\r\n# note\r\n% fat,jam,3\r\nsalt,jam,1\r\n", 3),
        ("t.tsv", "salt\tjam\t1\n# of eggs\tcake\t3\n", 2),
        ("g.txt", "# tags\n#from to\nann bob\n# more\n#cats bob\n", 5),
    ],
)
def test_a_comment_that_may_be_a_row_is_reported(file, name, contents, line):
    with pytest.warns(UserWarning, match=f"line {line}: skipped as a comment"):
        assert load(file(name, contents)).nnz == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("padded", ["02134", "+2134"])
def test_an_id_that_loses_its_spelling_is_reported(file, padded):
    path = file("t.csv", f",zip,item,count\n00,2134,tea,01\n01,{padded},tea,2\n")
    with pytest.warns(UserWarning, match="line 3: the id .2134 is read as the number 2134; set the option names"):
        assert load(path).nnz == 1
    assert (load(path, names=True).nnz, load(path, index_base=0).nnz) == (2, 1)


def test_konect_kinds(file):
    assert load(file("out.a", "% sym posweighted\n0 1 4\n1 1 2\n")).toarray().tolist() == [[0, 4], [4, 2]]
    assert load(file("out.a", "% sym unweighted\nb a\n")).toarray().tolist() == [[0, 1], [1, 0]]
    assert load(file("out.b", "% bip unweighted\n1 3\n"), index_base=1).shape == (1, 3)


def test_simple_graph_says_what_it_dropped(file):
    with pytest.warns(UserWarning, match="g.txt: dropped 1 self-loop$"):
        graph = load(file("g.txt", "0 1 5\n1 0 5\n1 2 5\n2 0 -1\n0 0 5\n"), simple_graph=True)
    np.testing.assert_array_equal(graph.toarray(), 1 - np.eye(3, dtype=np.int64), strict=True)


def test_triples_share_their_entities(file):
    tensor = load(file("kg.txt", "ann\tlikes\tbob\nbob\tknows\tcy\n"))
    assert tensor.shape == (3, 2, 3)
    assert np.argwhere(tensor.toarray()).tolist() == [[0, 1, 1], [1, 0, 2]]


@pytest.mark.parametrize(
    ("name", "contents", "options", "shape", "total"),
    [
        ("t.csv", "0,1,2\n", {"values": True}, (1, 2), 2),
        ("t.csv", "0,1,2\n", {"values": False}, (1, 2, 3), 1),
        ("t.csv", "i,j,k\n0,1,2\n", {}, (1, 2, 3), 1),
        ("t.csv", "0,1,2\n", {"shape": (4, 4, 4)}, (4, 4, 4), 1),
        ("t.csv", "0,7\n1,2\n", {"values": True}, (2,), 9),
        ("t.csv", "0,7.5\n1,2\n", {}, (2,), 9.5),
        ("t.csv", "name,age\nann,7\nbob,2\n", {}, (2,), 9),
        ("t.csv", "0,1,2\n3,3,5\n", {"header": True}, (4, 4), 5),
        ("t.csv", "ann,x\nbob,y\n", {"header": False}, (2, 2), 2),
        ("t.csv", "who,what\nbob,y\n", {"header": True}, (1, 1), 1),
        ("g.txt", "0 1 1262304000\n", {"values": False}, (2, 2), 1),
        ("g.txt", "0 1\n0 1\n", {}, (2, 2), 2),
        ("g.txt", f"{10**21} -1\n007 7\n", {"names": True}, (4, 4), 2),
        ("g.txt", f"0 {10**12}\n", {}, (10**12 + 1,) * 2, 1),
        ("g.txt", "# no edges\n", {}, (0, 0), 0),
    ],
)
def test_roles_of_columns(file, name, contents, options, shape, total):
    array = load(file(name, contents), **options)
    assert (array.shape, array.data.sum()) == (shape, total)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("t.csv", "ann,x\nbob,y\n", "line 1: .* option header"),
        ("t.csv", "0,1,2\n1,1,n/a\n2,2,3\n", "line 2: cannot read 'n/a'"),
        ("t.csv", "who,what,cost\na,x,n/a\nb,y,2\nc,y,3\n", "line 2: cannot read 'n/a'"),
        ("t.csv", "a,x,n/a\nb,x,2\nc,y,3\n", "line 1: cannot read 'n/a'"),
        ("t.csv", "a,x,\nb,y,2\nc,y,3\n", "line 1: a field is missing"),
        ("t.csv", "i,j,value\n0,1,\n1,2,\n", "line 2: a field is missing"),
        ("t.csv", "i,j\n,1\n1,2\n2,3\n", "line 2: a field is missing"),
        ("t.csv", "a,x,$5\nb,y,$6\n", r"line 1: cannot read '\$5'"),
        ("t.csv", "i,j,v\n0,1,2\n\n1,,2\n", "line 4: a field is missing"),
        ("t.csv", "i,j,v\n0,1,2\n1,1,2\nTotal,,4\n", "line 4"),
        ("t.csv", 'a,b,1\n"b,c,2\nc,d,3\n', "line 2: a quotation mark"),
        ("t.csv", "a,b,1\nZoë,c,2\n".encode("latin-1"), "line 2: .* not UTF-8"),
        ("t.csv", "0,1,2\n".encode("utf-16"), "not UTF-8"),
        ("t.tsv", "0\t1\t1,234\n", "line 1: .* thousands"),
        ("g.txt", "0 1\n1 2\n2 3x\n3 4\n", "line 3: .* option names"),
        ("g.txt", "x 1\n1 2\n2 3\n3 4\n", "line 1: .* option names"),
        ("g.txt", "0\n1 2\n2 3\n3 4\n", "line 2: found 2 fields"),
        ("g.txt", "0 1\n1 2\n2", "line 3: a field is missing"),
        ("g.txt", "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 1\n", "format to mtx"),
        ("g.txt", "", "empty"),
    ],
)
def test_damage_and_ambiguity_are_named(file, name, contents, message):
    with pytest.raises(FileFormatError, match=f"{name}.*{message}"):
        load(file(name, contents))


@pytest.mark.parametrize("name", ["g.txt", "g.edges", "t.csv", "m.mtx.gz", "a.npz"])
def test_a_git_lfs_pointer_is_not_taken_for_the_data(file, name):
    with pytest.raises(FileFormatError, match=f"{name}: this is a Git LFS pointer"):
        load(file(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"))


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ("source,target", "ann,bob", "bob,cy"),
        ('"from","to"', "0,1", "1,2"),
        ("source,target,weight", "ann,bob,1", "bob,cy,1"),
        ("u;v;weight", "0;1;1", "1;2;1"),
    ],
)
def test_files_that_were_joined_end_to_end_have_one_header(file, lines, end, mark):
    header, *rows = lines
    joined = file("both.csv", "".join(f"{mark}{header}{end}{row}{end}" for row in rows))
    with pytest.warns(UserWarning, match="line 3: skipped, as is any repeat of the header"):
        assert load(joined).toarray().tolist() == PATH


@pytest.mark.parametrize("rows", ["\ufeffa,b\nb,c\n", "a,b\n\ufeffb,c\n", "\ufeff0,1\n\ufeff1,2\n"])
def test_a_byte_order_mark_may_begin_any_line(file, rows):
    assert load(file("g.csv", "source,target\n" + rows + rows.replace("\ufeff", ""))).toarray().tolist() == [
        [2 * cell for cell in row] for row in PATH
    ]


@pytest.mark.parametrize("label", ["a\nb,c,2,d\n", "a\n# heading", "size, 5 # 2"])
def test_the_end_of_a_quoted_field_is_never_taken_for_a_comment(file, label):
    rows = 'a,b,1,"plain"\n' * 200 + '# 5" long\n' + f'b,c,1,"{label}"\n' * 200
    assert (load(file("g.csv", "source,target,weight,label\n" + rows)).toarray() / 200).tolist() == PATH


def test_only_a_whole_line_repeats_the_header(file):
    assert load(file("g.csv", "from,to\nann,bob\n" + "cy,dan\n" * 200 + "afrom,to\nfrom,tom\n")).sum() == 203
    assert load(file("g.csv", "u,v\nv,w\nu,v\n")).toarray().tolist() == [[0, 2, 0], [0, 0, 1], [0, 0, 0]]


def test_surprises_far_down_a_large_file(file):
    rows = '# a "comment\n\n' + "0 1 1\n" * 1_000_000
    assert load(file("g.txt", rows))[0, 1] == 1_000_000
    assert load(file("g.txt", rows + "# more\n0 1 0.5\n"))[0, 1] == 1_000_000.5


@pytest.mark.parametrize("row", ["1,2,3.5", "a,b,3.5"])
def test_a_surplus_field_is_refused_where_the_parser_starts_a_new_part(file, row):
    with pytest.raises(FileFormatError, match=f"line {2**18 + 2}: found 4 fields"):
        load(file("long.csv", "i,j,value\n" + f"{row}\n" * 2**18 + f"{row},9\n{row}\n"))


@pytest.mark.parametrize("names", [("ann", "007"), ("007", "ann")])
@pytest.mark.filterwarnings("error")
def test_a_long_run_of_names_that_look_like_numbers_keeps_its_spelling(file, names):
    rows = "user,item,count\nbob,x,1\n" + "".join(f"{name},x,1\n" * 2**19 for name in names)
    table = load(file("runs.csv", rows), names=True, labels=True)
    assert list(table.labels[0]) == ["007", "ann", "bob"]
    assert table.array.toarray().tolist() == [[2**19], [2**19], [1]]


@pytest.mark.parametrize(
    "ids", [("ann", "007", "7"), ("007", "7", "1e3"), ("true", "False", "TRUE"), ("NA", "é", "nan")]
)
def test_a_large_table_keeps_its_names_as_spelled(file, ids):
    rows = "".join(f"{name},item{number % 5},1\n" for number, name in enumerate(ids * 40_000))
    table = load(file("large.csv", "user,item,count\n" + rows), names=True, labels=True)
    assert sorted(table.labels[0]) == sorted(ids)
    assert table.array.toarray().tolist() == [[8000] * 5] * 3
