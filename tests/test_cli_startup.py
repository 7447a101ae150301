"""What the command imports, and that its shortcuts change nothing."""

import functools
import inspect
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

from optimizer._cli import commands
from optimizer._cli.binding import bind
from optimizer._files import assembly
from optimizer._formats import convert
from optimizer._tensors.ingest import ingest


def loaded_by(folder, *arguments):
    (folder / "g.txt").write_text("# a graph\n0 1\n1 2\n2 0\n0 0\n")
    (folder / "t.csv").write_text("i,j,value\r\n0,1,2.5\r\n1,0,-1e2\r\n")
    (folder / "einplan").write_text(
        "import atexit, pathlib, sys\n"
        "atexit.register(lambda: pathlib.Path('modules').write_text(' '.join(sys.modules)))\n"
        "from optimizer._cli import main\n"
        "main()\n"
    )
    done = subprocess.run([sys.executable, "einplan", *arguments], capture_output=True, text=True, cwd=folder)
    return done, set((folder / "modules").read_text().split())


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--version"], 0), (["--help"], 0), (["run", "--help"], 0), (["run"], 2), (["walk"], 2)]
)
def test_help_and_usage_errors_need_no_numpy(tmp_path, arguments, code):
    done, loaded = loaded_by(tmp_path, *arguments)
    assert done.returncode == code
    assert "numpy" not in loaded
    assert ("typer" in loaded) == (arguments != ["--version"])


def test_running_the_module_is_the_command_too():
    command = [sys.executable, "-X", "importtime", "-m", "optimizer._cli", "--version"]
    assert "numpy" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (["ij,jk,ki->", "g.txt", "--simple-graph"], "6"),
        (["ij->", "t.csv", "--threads", "1"], "-97.5"),
        (["s = sum[i,j] A[i,j]", "t.csv"], "-97.5"),
    ],
)
def test_a_small_run_loads_only_what_it_uses(tmp_path, arguments, answer):
    done, loaded = loaded_by(tmp_path, "run", *arguments)
    assert done.stdout.strip() == answer
    assert not loaded & {"pandas", "typer", "pydantic", "rich", "scipy.cluster", "numpy.f2py", "numpy.testing"}


def test_a_small_matrix_is_read_and_transposed_without_scipy(tmp_path):
    (tmp_path / "m.txt").write_text("2 0 5\n0 1 2\n2 0 -1\n1 1 0\n0 2 3\n")
    done, loaded = loaded_by(tmp_path, "run", "ij,ji->", "m.txt", "--backend", "compiled")
    assert done.stdout == "24\n"
    assert "scipy.sparse" not in loaded


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(-2, 2)), min_size=1), st.booleans())
def test_numpy_sorts_a_matrix_as_scipy_does(entries, whole):
    *coords, values = np.array(entries).T
    values = values if whole else values / 3
    expected = assembly.assemble(coords, values, (4, 6), "lean")
    with pytest.MonkeyPatch.context() as patch:
        for module in (assembly, convert):
            patch.setattr(module, "sorts_sooner_in_numpy", lambda entries: True)
        storage = ingest(assembly.assemble(coords, values, (4, 6), "bare"), "it").storage
        for found, wanted in ((storage, expected), (convert.arrange(storage, (1, 0)), expected.tocsc())):
            np.testing.assert_array_equal(found.tree[1].pos, wanted.indptr)
            np.testing.assert_array_equal(found.tree[1].crd, wanted.indices)
            np.testing.assert_array_equal(found.values, wanted.data, strict=True)


def test_the_parts_of_numpy_that_wait_still_work():
    code = """
from optimizer._cli.startup import import_engine
import_engine()
import scipy.sparse, numpy, sys
from numpy import ma
assert ma.masked_equal([1, 2], 1).sum() == 2 and numpy.ma is sys.modules["numpy.ma"]
numpy.testing.assert_equal(numpy.polynomial.Polynomial([1, 1])(2), 3)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@functools.cache
def typer_command(name):
    return get_command(commands.typer_app(name)).commands[name]


FLAGS = "-o --out --threads --columns --shape --format --labels --no-labels --header --no-header --simple-graph --json"
WORDS = [*FLAGS.split(), "--out=a=b", "--threads=2", "--json=1", "--columns=", "-ox", "--", "--max-seconds", "--simple"]
VALUES = ["ij->", "->", "g.txt", "-", "2", "007", "-1", "1.0", "", " a "]


@settings(max_examples=600, deadline=None)
@given(
    st.sampled_from(commands.QUERIES),
    st.lists(st.sampled_from(WORDS) | st.sampled_from(VALUES), max_size=4),
    st.lists(st.sampled_from(VALUES), min_size=1, max_size=2),
    st.booleans(),
)
def test_what_is_bound_without_typer_is_what_typer_binds(name, some, bare, first):
    command, words = commands.function_of(name), bare + some if first else some + bare
    if (bound := bind(command, words)) is None:
        return
    defaults = {key: parameter.default for key, parameter in inspect.signature(command).parameters.items()}
    typers = typer_command(name).make_context(name, words).params

    def plain(arguments):
        return {key: list(x) or None if isinstance(x, list | tuple) else x for key, x in arguments.items()}

    assert plain(defaults | bound) == plain(typers)
