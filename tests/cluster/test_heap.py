import platform

import numpy as np
import pytest

from optimizer._runtime.cluster import heap
from optimizer._runtime.cluster.workers import loopback_client

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these thresholds")


def test_a_worker_reuses_freed_memory_within_a_block():
    pytest.importorskip("distributed")

    def faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(40):
            np.ones(1 << 20, np.uint8)  # too small for huge pages, which would hide the faults
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def outside_and_within():
        outside = faults()
        with heap.reusing_freed_memory():
            return outside, faults()

    with loopback_client(1) as client:  # a new worker, whose heap has no large holes
        outside, within = client.submit(outside_and_within).result()
    assert outside > 5 * within


@pytest.fixture
def settings(monkeypatch):
    made = []
    monkeypatch.setattr(heap, "_set_thresholds", lambda *thresholds: made.append(thresholds))
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    return made


def test_the_workers_settings_return_when_its_last_block_ends(settings, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with pytest.raises(ZeroDivisionError), heap.reusing_freed_memory():
        with heap.reusing_freed_memory():
            pass
        assert settings[-1] == (64 << 20, 32 << 20)
        raise ZeroDivisionError
    assert settings[-1] == (65536, 128 << 10)


def test_thresholds_that_adapt_are_left_alone(settings, monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    with heap.reusing_freed_memory():
        pass
    assert not settings
