"""The work of the runners and the planner. An operand is a stored tensor, or the fields of its statistics."""

import itertools
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import optimizer
from server import _arrays, _spilling
from server._channel import Channel
from server._cluster import connect
from server._layout import Stored
from server._problem import Problem, over_limit
from server._values import describe, lossless
from server._worker import Setup

Operand = Stored | dict[str, Any]
Options = dict[str, Any]
_OPENED = 64
# A comparison runs each of three plans up to four times.
_RUNS_PER_COMPARISON = 12


class Operands(NamedTuple):
    items: list[Operand]
    names: list[str] | None = None  # if they were given by name
    most_uses: int | None = None  # if the one item stands for every operand

    def arguments(self, opened: Callable[[Any], Any]) -> list[Any]:
        """As the library's verbs take them."""
        found = []
        for key, item in zip(self.names or itertools.count(), self.items, strict=False):
            try:
                found.append(opened(item))
            except optimizer.EinplanError as error:
                raise Problem(422, f"tensors.{key}: {error}") from None
        if self.most_uses is None:
            return found if self.names is None else [dict(zip(self.names, found, strict=True))]
        most = self.most_uses

        def again() -> Any:
            if len(every) >= most:
                raise over_limit(422, "the number of tensors", "max-operands", most)
            return found[0]

        every: defaultdict[str, Any] = defaultdict(again)
        return [every]


class Tasks:
    def __init__(self, setup: Setup, channel: Channel) -> None:
        self._limits, self._cluster, self._channel = setup.limits, setup.cluster, channel
        self._opened = _arrays.Opened(_OPENED)
        # Load the planner and the compiler now, so that no request waits for them.
        matrix = scipy.sparse.eye_array(4, format="csr")
        optimizer.Plan.from_json(optimizer.plan("ij,jk,ki", matrix, matrix, matrix).to_json())
        with suppress(optimizer.EinplanError):  # some platforms have no compiler
            optimizer.einsum("ij,j", matrix, np.ones(4), backend="compiled")

    def tidy(self, crowded: bool) -> None:
        self._opened.clear() if crowded else self._opened.drop_deleted()

    def plan(self, einsum: str, operands: Operands, options: Options) -> str:
        return optimizer.plan(einsum, *operands.arguments(self._statistics), **options).to_json()

    def compare(self, einsum: str, operands: Operands, options: Options, seconds: float | None) -> str:
        if all(isinstance(operand, Stored) for operand in operands.items):
            tensors, options = operands.arguments(self._opened.tensor), self._within_limit(options)
        else:
            tensors = operands.arguments(self._statistics)
        each = min(seconds or math.inf, self._limits.seconds) / _RUNS_PER_COMPARISON
        comparison = optimizer.compare(einsum, *tensors, max_seconds=each, progress=self._channel.progress, **options)
        answer, result = json.loads(comparison.to_json()), None
        for name, contender in comparison.schedulers.items():
            chosen = contender.plan
            answer["schedulers"][name] |= {
                "steps": chosen and [asdict(step) for step in chosen.steps],
                "explanation": chosen and chosen.explain(loops=True),
            }
            result = result if contender.profile is None else contender.profile.result
        answer["result"] = None if result is None else describe(result, options.get("semiring"))
        return json.dumps(answer, allow_nan=False)

    def run(
        self, query: str | dict[str, Any], operands: Operands, options: Options, drafts: list[Path]
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """`query` is an einsum or a plan. Returns the answer, and the summary of what was written to each draft."""
        tensors, options = operands.arguments(self._opened.tensor), self._within_limit(options)
        if isinstance(query, str):
            analyze, semiring = partial(optimizer.analyze, query), options.get("semiring")
        else:
            analyze, semiring = partial(_posted(query).analyze), query.get("semiring")
        with connect(self._cluster) as client, warnings.catch_warnings(record=True, action="always") as caught:
            execute = partial(analyze, *tensors, **options, progress=self._channel.progress, client=client)
            try:
                profile = execute()
            except MemoryError:
                if len(drafts) != 1:
                    raise
                profile = None  # retried below, once the traceback has let go of the arrays
            if profile is None:
                unlimited = options | {"memory_limit_bytes": None}
                plan = optimizer.plan(query, *tensors, **unlimited) if isinstance(query, str) else _posted(query)
                with _spilling.capped(drafts[0], plan, self._channel.reserve) as archive:
                    profile = execute(out=archive)
                summaries = [_arrays.seal(drafts[0], *_spilling.unpack(drafts[0]), self._limits.memory_bytes)]
                result = _arrays.read_folder(drafts[0])
            else:
                result = profile.result
                summaries = self._store(result, drafts) if drafts else []
        answer = {"result": describe(result, semiring), "profile": lossless(json.loads(profile.to_json()))}
        notes = [str(warning.message) for warning in caught if warning.category in (UserWarning, RuntimeWarning)]
        return answer | ({"warnings": list(dict.fromkeys(notes))} if notes else {}), summaries

    def _store(self, result: Any, drafts: list[Path]) -> list[dict[str, Any]]:
        outputs = result if isinstance(result, tuple) else (result,)
        if len(drafts) != len(outputs):
            raise Problem(422, f"save_as has {len(drafts)} name(s) for {len(outputs)} result(s)")
        return _arrays.write(drafts, list(map(_arrays.labelled, outputs)), self._channel.reserve)

    def _statistics(self, operand: Operand) -> Any:
        if isinstance(operand, Stored):
            return self._opened.statistics(operand)
        return optimizer.TensorStats.from_json(json.dumps(operand))

    def _within_limit(self, options: Options) -> Options:
        """A request may lower the server's limit, but not raise it."""
        asked = options.get("memory_limit_bytes") or math.inf
        return options | {"memory_limit_bytes": min(asked, self._limits.memory_bytes)}


def _posted(plan: dict[str, Any]) -> optimizer.Plan:
    return optimizer.Plan.from_json(json.dumps(plan))
