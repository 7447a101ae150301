import numpy as np
import psutil
import pytest

from optimizer._bench.interpreter import Interpreter, Recipe
from optimizer._bench.worker import Stopped

CALLS = """
import os, sys, time

def identity():
    print("not a reply")
    return lambda: [os.getpid(), "optimizer" in sys.modules, len(os.listdir(os.environ["EINPLAN_CACHE_DIR"]))]

def hold(size):
    return lambda: (b"x" * size, time.sleep(60))

def crash():
    return lambda: os._exit(3)
"""


@pytest.fixture
def calls(tmp_path):
    (tmp_path / "calls.py").write_text(CALLS)
    return tmp_path / "calls.py"


def test_it_starts_without_einplan_or_a_cache_and_leaves_no_process(calls):
    with Interpreter(60, 1e10) as process:
        process.prepare(Recipe("identity", (), calls))
        pid, imported, cached = process.answer().tolist()
    assert not (imported or cached or psutil.pid_exists(pid))


@pytest.mark.parametrize(
    ("caps", "call", "message"),
    [
        ((0.1, 1e10), ("hold", (1,)), r"over 0\.1 s"),
        ((30, 1e8), ("hold", (2 * 10**8,)), "over .*B"),
        ((30, 1e10), ("crash", ()), "exit code 3"),
    ],
)
def test_a_cap_or_a_crash_is_reported_and_the_next_call_gets_a_new_process(calls, caps, call, message):
    with Interpreter(*caps) as process:
        process.prepare(Recipe(*call, calls))
        with pytest.raises(Stopped, match=message):
            process.once()
        process.prepare(Recipe("identity", (), calls))


def test_an_optimizer_from_another_place_is_refused(tmp_path):
    with Interpreter(60, 1e10, tmp_path) as process, pytest.raises(Stopped, match=r"not from|No module named"):
        process.prepare(Recipe("einsums", ([("i->", [np.ones(2)])], "raw", {})))
