"""Starting one contender of a case in a new process, for the suite `first-answer`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from optimizer._bench.config import Case, Command
from optimizer._bench.fingerprint import Fingerprint, fingerprint
from optimizer._bench.interpreter import THIS_CHECKOUT, Recipe, environment_with
from optimizer._bench.run import Run
from optimizer._bench.worker import Stopped
from optimizer._errors import OptionError

EMPTY, FILLED = "cost", "cost-filled"
CALLS = 10  # that einplan makes of a single einsum in each process
_PASSES = 3  # that it makes over patterns
_RECIPES = Path(__file__).with_name("first_calls.py")


class Sample(NamedTuple):
    """What one process measured."""

    seconds: list[list[float]]  # for each pass, of each call
    answers: list[list[Fingerprint | None]]  # for each pass that is checked; None where a call was interrupted


Start = Callable[[Path], Sample]  # given the process's cache folder


class Starts(NamedTuple):
    contenders: dict[str, Start]
    fill: Start | None = None  # makes einplan's call once and exits normally, which leaves the cache for `FILLED`


def starts_of(run: Run, case: Case, scratch: Path) -> Starts:
    return _commands(run, case, case.command, scratch) if case.command else _calls(run, case)


def _calls(run: Run, case: Case) -> Starts:
    queries = [(einsum.subscripts, einsum.arrays()) for einsum in run.einsums(case)]

    def start(function: str, *arguments: object, exits: bool = False) -> Start:
        return partial(_in_interpreter, run, case, Recipe(function, arguments, _RECIPES), exits)

    cap_seconds = case.patterns and case.patterns.max_seconds
    peers = {n: start("peer", n, queries, case.peer_path, bool(case.patterns), cap_seconds) for n in case.peers or ()}
    ours = partial(start, "ours", queries, case.options)
    if case.einsum:
        return Starts(peers | {EMPTY: ours(CALLS), FILLED: ours(CALLS)}, ours(1, exits=True))
    return Starts(peers | {EMPTY: ours(_PASSES if case.patterns else 1)})


def _in_interpreter(run: Run, case: Case, recipe: Recipe, exits: bool, cache: Path) -> Sample:
    with run.interpreter(case, cache=cache) as process:
        process.prepare(recipe)
        seconds, answers = process.result()
        if exits:
            process.exit()
    return Sample(seconds, [[fields and Fingerprint(*fields) for fields in checked] for checked in answers])


def _commands(run: Run, case: Case, command: Command, scratch: Path) -> Starts:
    if (einplan := shutil.which("einplan", path=Path(sys.executable).parent)) is None:
        raise OptionError(f"case {case.name!r} runs the script `einplan`, which is not beside {sys.executable}")
    files = [str(_edge_list(run, name, scratch)) for name in case.operands]
    python = [str(command.script), *files] if command.script else ["-c", command.code]
    arguments = [word for argument in command.arguments for word in (files if argument == "{}" else [argument])]
    start = partial(_whole_process, run.cap(case), bool(files))
    ours = partial(start, [einplan, *arguments])
    contenders: dict[str, Start] = {"python": partial(start, [sys.executable, *python]), EMPTY: ours}
    return Starts(contenders | {FILLED: ours}, ours) if files else Starts(contenders)


def _edge_list(run: Run, name: str, scratch: Path) -> Path:
    """The tensor's own file, or its stand-in written out."""
    if path := run.store.locate(run.config.tensors[name]):
        return path
    (einsum,) = run.einsums(Case(name=name, einsum="ij->", operands=(name,)))
    np.savetxt(
        path := scratch / f"{len(list(scratch.iterdir()))}.txt", np.transpose(einsum.arrays()[0].nonzero()), "%d"
    )
    return path


def _whole_process(cap_seconds: float, prints_number: bool, command: list[str], cache: Path) -> Sample:
    environment = environment_with(cache)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(THIS_CHECKOUT), environment.get("PYTHONPATH"))))
    started = perf_counter()
    try:
        done = subprocess.run(command, env=environment, input="", capture_output=True, text=True, timeout=cap_seconds)
    except subprocess.TimeoutExpired:
        raise Stopped(f"over {cap_seconds:g} s", cap_seconds, capped=True) from None
    seconds = perf_counter() - started
    if done.returncode:
        raise Stopped(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    try:
        return Sample([[seconds]], [[fingerprint(float(done.stdout))]] if prints_number else [])
    except ValueError:
        raise Stopped(f"printed {done.stdout[:40]!r}, which is not a number") from None
