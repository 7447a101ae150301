"""The manual's examples run as written, and its links lead somewhere.

A page's blocks run in order, in one empty folder: `python` blocks in one namespace, `pycon` blocks as doctests in that
namespace, and `sh` blocks in bash. Blocks of any other language are not run, nor those that need a missing extra.
"""

import doctest
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from optimizer._bench import command
from optimizer._bench.config import read_config
from optimizer._cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALLS = re.compile(r"-m venv|pip install|git clone|/activate\b")
OPTIONAL = {"import torch": "torch", ".h5": "h5py"}
# These take minutes or never end, or have tests of their own.
NOT_RUN = re.compile(
    r"einplan (bench|calibrate|serve)|\b(curl|docker|pytest)\b|dask (scheduler|worker)|--cluster|\.ci/run"
)


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def examples(page):
    return [block for block in blocks(page, "python", "pycon", "sh") if block.info != "sh" or script_of(block)]


def script_of(block):
    if NOT_RUN.search(block.content):
        return ""
    lines = (line.split(" && ") for line in block.content.splitlines())
    return "\n".join(" && ".join(part for part in line if not INSTALLS.search(part)) for line in lines).strip()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder that looks like a clone after the install commands."""
    commands = tmp_path / ".venv" / "bin"
    commands.mkdir(parents=True)
    for name, arguments in (("python", ""), ("einplan", "-m optimizer._cli")):
        (commands / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (commands / name).chmod(0o755)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.setenv("PATH", str(commands), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for block in examples(page):
        line = block.map[0] + 1
        if any(sign in block.content and not importlib.util.find_spec(needed) for sign, needed in OPTIONAL.items()):
            continue
        if block.info == "python":
            exec(compile("\n" * line + block.content, page, "exec"), namespace)
        elif block.info == "pycon":
            # A blank line within an output needs no marker on the page.
            marked = re.sub(r"(?m)^\n(?!>>>)", "<BLANKLINE>\n", block.content)
            session = doctest.DocTestParser().get_doctest(marked, {}, page.name, str(page), line)
            session.globs = namespace
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            assert not runner.run(session, clear_globs=False).failed, f"{page.name}, line {line}"
        else:
            bash = ["bash", "-e", "-o", "pipefail", "-c", script_of(block)]
            done = subprocess.run(bash, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, f"{page.name}, line {line}: {done.stderr}"


def commands_with(word):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.content.splitlines()]
    return [shlex.split(line)[1:] for line in lines if line.startswith("einplan ") and word in line]


@pytest.mark.parametrize("arguments", commands_with("einplan bench"), ids=" ".join)
def test_each_benchmark_command_is_accepted_and_selects_what_it_names(arguments, tmp_path, monkeypatch):
    """Measuring takes minutes, and has tests of its own."""
    monkeypatch.chdir(ROOT)
    with mock.patch.object(command, "run_configs", return_value=True) as run:
        outcome = CliRunner().invoke(app, [str(tmp_path) if word == "DIR" else word for word in arguments])
    assert outcome.exit_code == 0, outcome.output
    ((path,), choices) = run.call_args.args
    assert all(command._chosen(path, only) for only in [[], *[[word] for word in choices.only]])


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
def test_calibrating_stores_constants(tmp_path):
    done = subprocess.run(
        ["einplan", "calibrate"], env=os.environ | {"EINPLAN_CACHE_DIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Median error" in done.stdout, done.stderr
    assert min(json.loads((tmp_path / "calibration.json").read_text())["seconds"].values()) > 0


def test_the_example_config_is_valid(tmp_path):
    (block,) = blocks(ROOT / "docs" / "benchmarks.md", "toml")
    (tmp_path / "example.toml").write_text(block.content)
    assert read_config(tmp_path / "example.toml").case


def anchors(page):
    """As GitHub spells them."""
    parsed = tokens(page)
    headings = (parsed[n + 1].content for n, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    broken = []
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        scheme, _, path, _, anchor = urlsplit(unquote(link))
        target = page.parent / path if path else page
        if not scheme and (not target.exists() or (anchor and anchor not in anchors(target))):
            broken.append(link)
    assert broken == []
