"""Runs one kind of work again and again while signals arrive, and checks the process after each interrupt.

A script, since a fault here ends in a crash or a hang: `python -m tests.interrupted WORK ROUNDS`.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse as sp
from threadpoolctl import ThreadpoolController

import optimizer

rng = np.random.default_rng(0)
einsum = partial(optimizer.einsum, threads=2)


def whole(*shape):
    """Sums of these are exact in any order."""
    return rng.integers(1, 4, shape).astype(float)


def graph(size, density):
    return sp.random_array((size, size), density=density, rng=rng, data_sampler=lambda size: whole(size), format="csr")


def spmm():
    matrix, dense = graph(40_000, 1.5e-4), whole(40_000, 128)
    # With `progress`, the slices go to the pool and not to the team that short kernels have.
    call = partial(einsum, "ij,jk->ik", optimizer.Tensor(matrix), dense, backend="compiled")
    return lambda: call(progress=random.choice([None, float]), threads=random.choice([2, 6])), matrix @ dense


def spmv():
    matrix, vector = graph(20_000, 1e-3), whole(20_000)
    return partial(einsum, "ij,j->i", optimizer.Tensor(matrix), vector, backend="compiled"), matrix @ vector


def spgemm():
    matrix = graph(2000, 1e-2)
    call = partial(einsum, "ij,jk->ik", *[optimizer.Tensor(matrix)] * 2, backend="compiled", output="sparse")
    return lambda: call().toarray(), (matrix @ matrix).toarray()


def long_kernel():
    matrix = graph(1500, 0.15)
    call = partial(einsum, "ij,jk,ki->i", *[optimizer.Tensor(matrix)] * 3, backend="compiled", optimize=[(0, 1, 2)])
    return call, (matrix @ matrix).multiply(matrix.T).sum(axis=1)


def blas():
    left, right = whole(200, 200), whole(200, 200)
    return partial(einsum, "ij,jk->ik", left, right), left @ right


def limited():
    cubes, network = whole(4, 40, 40, 40), "abc,ade,bdf,cef->"
    call = partial(einsum, network, *cubes, memory_limit_bytes=2e7, backend="compiled")
    return call, np.einsum(network, *cubes, optimize=("greedy", 10**7))


def compiling():
    matrix, vector = graph(50, 0.1), whole(50)
    return partial(einsum, "ij,j->i", matrix, vector, backend="compiled", cache=False), matrix @ vector


def fused_rows():
    matrix = graph(2000, 0.01)
    text = "let C[i,j] = sum[k] A[i,k] * A[k,j]; best[i] = max[j] C[i,j] * C[i,j]"
    return partial(einsum, text, matrix, backend="compiled"), (matrix @ matrix).power(2).max(axis=1).toarray()


def fused_tiles():
    points = whole(2000, 16)
    text = "best[i] = max[j] sum[k] Q[i,k] * Q[j,k]"
    return partial(einsum, text, points, backend="compiled"), (points @ points.T).max(axis=1)


def repaired():
    points = whole(200, 600)
    expected = np.array([((points - point) ** 2).sum(axis=1) for point in points])
    return partial(einsum, "D[i,j] = sum[k] (P[i,k] - P[j,k])^2", points), expected


EINSUMS = spmm, spmv, spgemm, long_kernel, blas, limited, compiling
WORK = {work.__name__: work for work in (*EINSUMS, fused_rows, fused_tiles, repaired)}
armed = False


def interrupt(_number, frame):
    """Later signals of a burst are raised too, unless they find the main thread back in this file."""
    if armed and frame.f_code.co_filename != __file__:
        raise KeyboardInterrupt


def send_burst(delay, gaps):
    time.sleep(delay)
    for gap in gaps:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(gap)


def is_interrupted(call, seconds):
    """Calls until a burst of signals is due. Also returns the thread that sends it."""
    global armed
    gaps = [random.choice([0, 1e-5, 1e-4, 1e-3]) for _ in range(random.choice([1, 2, 30]))]
    sender = threading.Thread(target=send_burst, args=(random.uniform(0, 2 * seconds), gaps))
    sender.start()
    deadline = time.perf_counter() + 2 * seconds + 1e-3
    try:
        armed = True
        while time.perf_counter() < deadline:
            call()
        armed = False
        return False, sender
    except KeyboardInterrupt:
        armed = False
        return True, sender


def main(work, rounds):
    faulthandler.dump_traceback_later(60, exit=True)
    call, expected = WORK[work]()
    libraries = ThreadpoolController().select(user_api="blas")
    libraries.limit(limits=2)
    settings = libraries.info()
    for _ in range(3):
        started = time.perf_counter()
        call()
        seconds = time.perf_counter() - started
    signal.signal(signal.SIGINT, interrupt)
    interrupts = 0
    while interrupts < rounds:
        interrupted, sender = is_interrupted(call, seconds)
        interrupts += interrupted
        fresh = np.zeros(expected.size + 8)  # likely to lie where the abandoned result did
        sender.join()
        assert libraries.info() == settings, "BLAS's threads were not restored"
        assert np.array_equal(call(), expected), "a later call was wrong"
        assert not fresh.any(), "a new array was overwritten"
    # A lock that the main thread had kept would stop only other threads.
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(call).result(), expected)
    assert einsum("i,j->ij", np.ones(1000), np.ones(1000)).all(), "a memory limit outlived its call"
    print("sound")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
