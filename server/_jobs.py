"""Runs that outlast their request."""

import asyncio
import json
import secrets
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from server._catalog import Catalog, Statement, uninterrupted
from server._layout import timestamp
from server._monitoring import JOBS, log
from server._problem import REQUEST_ID, Problem
from server._service import Run

Job = dict[str, Any]
_KEPT = 1000
_OLD = f"SELECT id FROM briefs ORDER BY rowid DESC LIMIT -1 OFFSET {_KEPT}"
# A job of format version 1 has no times.
_NO_TIMES = dict.fromkeys(["submitted_at", "started_at", "ended_at"])


def _interrupted() -> Job:
    return {"state": "failed", "error": Problem(503, "the server stopped before the job ended").document}


def _brief(job: Job) -> Job:
    return {key: value for key, value in job.items() if key not in ("result", "profile")}


def _read(document: str) -> Job:
    job = json.loads(document)
    return job | _NO_TIMES | job


class Jobs:
    """A job is recorded as interrupted until it ends. So after a crash, the record is already right."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._live: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._closing = False

    async def submit(self, acceptance: AbstractContextManager[Run]) -> Job:
        job: Job = {"id": secrets.token_hex(16), "state": "queued", "progress": 0.0}
        job |= _NO_TIMES | {"submitted_at": timestamp()}
        with ExitStack() as held:
            run, first = held.enter_context(acceptance), job | _interrupted()
            statements: list[Statement] = [
                *[(f"INSERT INTO {table} VALUES (?, ?)", job["id"], json.dumps(first)) for table in ("jobs", "briefs")],
                *[(f"DELETE FROM {table} WHERE id IN ({_OLD})",) for table in ("jobs", "briefs")],
            ]
            await self._catalog.change(statements)
            self._live[job["id"]] = job, asyncio.create_task(self._work(job, run, held.pop_all()))
        await asyncio.sleep(0)  # a task that is cancelled before its first step would release nothing
        return job

    async def find(self, id: str) -> Job:
        if id in self._live:
            return self._live[id][0]
        for (document,) in await self._catalog.query("SELECT document FROM jobs WHERE id = ?", id):
            return _read(document)
        raise Problem(404, f"no job has the id {id!r}; the latest {_KEPT:,} are kept")

    async def briefs(self) -> list[Job]:
        """The latest first, without their results."""
        live = dict(self._live)  # one that ends meanwhile may still be recorded as interrupted
        rows = await self._catalog.query("SELECT id, document FROM briefs ORDER BY rowid DESC")
        live |= self._live
        return [_brief(live[id][0]) if id in live else _read(document) for id, document in rows]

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
        async def note(done: float) -> None:
            job.update(state="running", progress=done, started_at=job["started_at"] or timestamp())

        try:
            with held:
                outcome = await run(note)
            outcome |= {"state": "done", "progress": 1.0}
        except asyncio.CancelledError:
            outcome = _interrupted() if self._closing else {"state": "cancelled"}
        except Problem as problem:
            outcome = {"state": "failed", "error": problem.document}
        except Exception:
            log.exception("job %s of request %s failed", job["id"], REQUEST_ID.get())
            outcome = {"state": "failed", "error": Problem(500, "the job failed; the server's log has more").document}
        JOBS.labels(outcome["state"]).inc()
        ended = job | outcome | {"ended_at": timestamp()}
        documents = {"jobs": json.dumps(ended), "briefs": json.dumps(_brief(ended))}
        try:
            changes = [
                (f"UPDATE {table} SET document = ? WHERE id = ?", text, job["id"]) for table, text in documents.items()
            ]
            await uninterrupted(self._catalog.change(changes))
        except Problem:  # the disk is full, so the outcome stays in memory
            job.update(ended)
        else:
            job.update(ended)
            del self._live[job["id"]]
