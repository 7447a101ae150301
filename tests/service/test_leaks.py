"""A worker that holds memory which it cannot free makes way for a new one."""

import asyncio
import os

from server._limits import Limits
from server._pool import Pool
from server._worker import Setup


class Leaky:
    def __init__(self, *_):
        self._leaked = []

    def leak(self, size):
        self._leaked.append(b"x" * size)
        return os.getpid()

    def tidy(self, crowded):
        pass


def test_a_worker_that_has_leaked_is_replaced_and_no_task_fails():
    async def served_by():
        pool = Pool("leaky", 1, 1, Setup(f"{__name__}:Leaky", Limits(60, 200 << 20, 0)))
        await pool.open()
        try:
            return [await pool.run("leak", size << 20) for size in (1, 450, 1, 1)]
        finally:
            await pool.close()

    first, second, third, fourth = asyncio.run(served_by())
    assert first == second != third == fourth
