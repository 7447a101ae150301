import os
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from optimizer._bench.worker import Stopped, Worker


def hold(size):
    block = np.ones(size, np.uint8)
    time.sleep(60)
    return block.size


def test_a_call_past_the_time_cap_ends_its_process_and_the_next_call_gets_another():
    with Worker(1e10) as worker:
        first = worker.call(60, os.getpid)
        with pytest.raises(Stopped, match=r"over 0\.1 s"):
            worker.call(0.1, time.sleep, 60)
        second = worker.call(60, os.getpid)
    assert len({first, second, os.getpid()}) == 3
    assert not psutil.pid_exists(first)
    assert not psutil.pid_exists(second)


def test_its_cache_folder_has_the_users_calibration_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("EINPLAN_CACHE_DIR", str(tmp_path))
    for name in ("calibration.json", "kernel"):
        (tmp_path / name).touch()
    with Worker(1e10) as worker:
        folder = Path(worker.call(60, os.getenv, "EINPLAN_CACHE_DIR"))
        assert os.listdir(folder) == ["calibration.json"]
    assert not folder.exists()


def test_a_call_past_the_memory_cap_is_stopped():
    with Worker(3e8) as worker, pytest.raises(Stopped, match=r"over .*B"):
        worker.call(30, hold, 4 * 10**8)


@pytest.mark.parametrize(("call", "message"), [((os._exit, 3), "exit code 3"), ((int, "x"), "ValueError")])
def test_a_crash_or_an_error_is_reported(call, message):
    with Worker(1e10) as worker, pytest.raises(Stopped, match=message):
        worker.call(60, *call)
