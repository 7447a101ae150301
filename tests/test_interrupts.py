"""Ctrl-C at any moment leaves the process sound."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import optimizer
from optimizer._runtime.threads import interruptibly, run_each

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
ROUNDS = {"spmm": 25, "spmv": 300, "spgemm": 25, "long_kernel": 8, "blas": 300, "limited": 12, "compiling": 25}


def run_python(*arguments):
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, cwd=root)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("work", ROUNDS)
@pytest.mark.sampled
def test_bursts_of_signals_at_random_moments(work):
    assert run_python("-m", "tests.interrupted", work, str(ROUNDS[work])) == "sound"


@pytest.mark.parametrize("run", [interruptibly, lambda work: run_each(work, range(2), 2)], ids=["one", "each"])
def test_no_number_of_signals_ends_the_wait_for_a_thread(run):
    main, started, finished = threading.get_ident(), threading.Lock(), []
    started.acquire()

    def work(_):
        if threading.get_ident() == main:
            started.acquire()
            return
        started.release()
        for _ in range(20):
            signal.pthread_kill(main, signal.SIGUSR1)
            time.sleep(0.002)
        finished.append(True)

    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(work)
        assert finished
    finally:
        signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_on_entering_any_function_restores_blas_and_the_limit():
    """The traceback is kept, as an interactive session keeps it, so no finalizer can do the restoring."""
    libraries, square = ThreadpoolController().select(user_api="blas"), np.ones((200, 200))

    def call():
        return optimizer.einsum("ij,jk->ik", square, square, threads=2, memory_limit_bytes=9e5)

    def interrupt_at(moment):
        entered = itertools.count()

        def trace(frame, _event, _argument):
            if frame.f_code.co_name != "<genexpr>" and next(entered) == moment:
                raise KeyboardInterrupt

        earlier = sys.gettrace()
        try:
            with np.errstate():
                sys.settrace(trace)
                try:
                    call()
                finally:
                    sys.settrace(earlier)
        except KeyboardInterrupt as interrupt:
            return interrupt
        # Python ignores one that lands in a finalizer, or in a callback of the collector.
        return "ignored" if next(entered) > moment else None

    with libraries.limit(limits=2):
        settings, _ = libraries.info(), call()
        for moment in itertools.count():
            interrupt = interrupt_at(moment)
            assert libraries.info() == settings
            assert optimizer.einsum("i,j->ij", np.ones(400), np.ones(400), threads=1).shape == (400, 400)
            if interrupt is None:
                break
    assert moment > 20 and (call() == 200).all()


def test_threads_still_work_while_the_interpreter_exits():
    code = """
import atexit, numpy, optimizer
square = numpy.ones((300, 300))
atexit.register(lambda: print(optimizer.einsum("ij,jk->ik", square, square, threads=2).sum()))
"""
    assert float(run_python("-c", code)) == 300**3
