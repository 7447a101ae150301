"""Workers that die, and runs that are stopped."""

import os
import signal
import time
from unittest import mock

import numpy as np
import pytest

import optimizer
from optimizer._planner.cluster_grid import Cutter
from optimizer._runtime.cluster.workers import Workers, connect
from tests.arrays import skewed_graph

GRAPH = skewed_graph(1500, 10_000)


def kill_a_worker(client):
    """The cluster's nanny starts another in its place."""
    client.wait_for_workers(2)
    address, pid = max(client.run(os.getpid).items())
    os.kill(pid, signal.SIGKILL)
    return address


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("subscripts", ["ij,jk,kl,li->", "ij,jk->ik"])
def test_a_worker_is_killed_midway(client, subscripts):
    operands = [GRAPH.copy() for _ in subscripts.split(",")]
    killed = []

    def kill_midway(fraction):
        if 0.3 < fraction < 1 and not killed:
            killed.append(kill_a_worker(client))

    client.wait_for_workers(2)
    with mock.patch.object(Cutter, "choose", return_value={0: 16}):
        result = optimizer.einsum(subscripts, *operands, client=client, progress=kill_midway)
    assert killed and killed[0] not in client.nthreads()
    assert abs(result - optimizer.einsum(subscripts, *operands)).max() == 0


def test_a_worker_is_gone_before_its_piece_is_sent(client):
    send, killed = Workers.send, []

    def send_too_late(workers, value, owner):
        if not killed and owner == max(client.nthreads()):
            killed.append(kill_a_worker(client))
            wait_until(lambda: owner not in client.nthreads())
        return send(workers, value, owner)

    client.wait_for_workers(2)
    with mock.patch.object(Cutter, "choose", return_value={0: 2}), mock.patch.object(Workers, "send", send_too_late):
        result = optimizer.einsum("ij->i", GRAPH, client=client)
    assert killed
    np.testing.assert_array_equal(result, GRAPH.sum(1))


def test_a_kept_tensor_that_is_lost_says_so(client):
    client.wait_for_workers(2)
    kept = optimizer.Tensor(np.ones((8, 8)), client=client)
    address = kill_a_worker(client)
    wait_until(lambda: address not in client.nthreads())
    with pytest.raises(ConnectionError, match="operand 0 was lost with its worker"):
        optimizer.einsum("ij->", kept)
    client.wait_for_workers(2)


def test_an_interrupt_frees_the_workers(client):
    """Left to run, the blocks would take over a minute."""
    ones = np.ones((250, 250))

    def interrupt_once_running(_):
        if any(client.processing().values()):
            raise KeyboardInterrupt

    def running(dask_worker):
        return len(dask_worker.active_keys)

    with pytest.raises(KeyboardInterrupt) as interrupt:
        path = [tuple(range(10))]
        optimizer.einsum(
            "ab,ac,ad,ae,bc,bd,be,cd,ce,de->",
            *[ones] * 10,
            optimize=path,
            client=client,
            progress=interrupt_once_running,
        )
    wait_until(lambda: not any(client.processing().values()) and not any(client.run(running).values()))
    assert interrupt.traceback, "even though the traceback is still held"


def test_a_worker_that_is_paused_for_memory_is_passed_over(client):
    def hold_to(limit, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = limit

    def status():
        return client.scheduler_info()["workers"][paused]["status"]

    client.wait_for_workers(2)
    paused = min(client.nthreads())
    client.run(hold_to, 1e-6, workers=[paused])
    try:
        wait_until(lambda: status() == "paused")
        np.testing.assert_array_equal(optimizer.einsum("ij->i", GRAPH, client=client), GRAPH.sum(1))
    finally:
        client.run(hold_to, 0.8, workers=[paused])
        wait_until(lambda: status() == "running")


def test_a_block_that_kills_its_worker_is_named(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    monkeypatch.setattr("optimizer._runtime.cluster.running._BlockTask", lambda *_: lambda *_: os._exit(1))
    with pytest.raises(optimizer.EinplanError, match="died while they ran one block"):
        optimizer.einsum("ij->", np.ones((2, 2)), client=client)
    client.wait_for_workers(2)


def test_an_address_that_needs_tls_says_so():
    with pytest.raises(optimizer.EinplanError, match="TLS"):
        connect("tls://127.0.0.1:1")


def test_a_worker_that_is_out_of_memory_raises_our_own_error(client):
    def fail():
        raise optimizer._errors.MemoryLimitError("no room")

    with pytest.raises(MemoryError, match="no room") as raised:
        client.submit(fail).result()
    assert isinstance(raised.value, optimizer.EinplanError)
