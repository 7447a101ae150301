"""Runs that outlast their request."""

import asyncio
import json
import secrets
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from server._catalog import Catalog, uninterrupted
from server._monitoring import JOBS, log
from server._problem import Problem
from server._service import Run

Job = dict[str, Any]
_KEPT = 1000
_INTERRUPTED = {"state": "failed", "error": Problem(503, "the server stopped before the job ended").document}


class Jobs:
    """A job is recorded as interrupted until it ends. So after a crash, the record is already right."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._live: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._closing = False

    async def submit(self, acceptance: AbstractContextManager[Run]) -> Job:
        job: Job = {"id": secrets.token_hex(16), "state": "queued", "progress": 0.0}
        with ExitStack() as held:
            run = held.enter_context(acceptance)
            await self._record(job | _INTERRUPTED)
            await self._catalog.execute("DELETE FROM jobs WHERE rowid <= (SELECT max(rowid) FROM jobs) - ?", _KEPT)
            self._live[job["id"]] = job, asyncio.create_task(self._work(job, run, held.pop_all()))
        await asyncio.sleep(0)  # a task that is cancelled before its first step would release nothing
        return job

    async def find(self, id: str) -> Job:
        if id in self._live:
            return self._live[id][0]
        for (document,) in await self._catalog.execute("SELECT document FROM jobs WHERE id = ?", id):
            return json.loads(document)
        raise Problem(404, f"no job has the id {id!r}; the latest {_KEPT:,} are kept")

    async def cancel(self, id: str) -> Job:
        if id in self._live:
            task = self._live[id][1]
            task.cancel()
            await asyncio.wait([task])
        return await self.find(id)

    async def close(self, grace_seconds: float) -> None:
        self._closing = True
        if tasks := [task for _, task in self._live.values()]:
            await asyncio.wait(tasks, timeout=grace_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _work(self, job: Job, run: Run, held: ExitStack) -> None:
        try:
            with held:
                outcome = await run(lambda done: job.update(state="running", progress=done))
            outcome |= {"state": "done", "progress": 1.0}
        except asyncio.CancelledError:
            outcome = _INTERRUPTED if self._closing else {"state": "cancelled"}
        except Problem as problem:
            outcome = {"state": "failed", "error": problem.document}
        except Exception:
            log.exception("job %s failed", job["id"])
            outcome = {"state": "failed", "error": Problem(500, "the job failed; the server's log has more").document}
        JOBS.labels(outcome["state"]).inc()
        try:
            await uninterrupted(self._record(job | outcome))
        except Problem:  # the disk is full, so the outcome stays in memory
            job.update(outcome)
        else:
            del self._live[job["id"]]

    async def _record(self, job: Job) -> None:
        await self._catalog.execute("REPLACE INTO jobs VALUES (?, ?)", job["id"], json.dumps(job))
