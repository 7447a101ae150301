"""The work that workers do. An operand is a stored tensor's folder, or the fields of its statistics."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import optimizer
from server import _arrays, _spilling
from server._cluster import connect
from server._limits import Limits
from server._problem import Problem, over_limit
from server._values import describe, lossless

Operand = Path | dict[str, Any]
Options = dict[str, Any]
_MAPPED_TENSORS = 32
# A comparison runs each of three plans at least three times.
_RUNS_PER_COMPARISON = 12


class Tasks:
    def __init__(self, limits: Limits, cluster: str | None, progress: Callable[[float], None]) -> None:
        self._limits = limits
        self._cluster = cluster
        self._progress = progress
        self.mapped = _arrays.Mapped(_MAPPED_TENSORS)
        # Load the planner and the compiler now, so that no request waits for them.
        matrix = scipy.sparse.eye_array(4, format="csr")
        optimizer.Plan.from_json(optimizer.plan("ij,jk,ki", matrix, matrix, matrix).to_json())
        optimizer.einsum("ij,j", matrix, np.ones(4), backend="compiled")

    def plan(self, einsum: str, operands: list[Operand], options: Options) -> str:
        return optimizer.plan(einsum, *_statistics(operands), **options).to_json()

    def compare(self, einsum: str, operands: list[Operand], options: Options) -> str:
        if all(isinstance(operand, Path) for operand in operands):
            tensors, options = [self.mapped[operand] for operand in operands], self._within_limit(options)
        else:
            tensors = _statistics(operands)
        seconds = self._limits.seconds / _RUNS_PER_COMPARISON
        comparison = optimizer.compare(einsum, *tensors, max_seconds=seconds, **options)
        answer = json.loads(comparison.to_json()) | {"result": None}
        for name, contender in comparison.schedulers.items():
            chosen = contender.plan
            answer["schedulers"][name] |= {
                "steps": chosen and [asdict(step) for step in chosen.steps],
                "explanation": chosen and chosen.explain(loops=True),
            }
            if contender.profile is not None:
                answer["result"] = describe(contender.profile.result, options.get("semiring"))
        return json.dumps(answer, allow_nan=False)

    def run(
        self, query: str | dict[str, Any], operands: list[Path], options: Options, drafts: list[Path], room: int
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """`query` is an einsum or a plan. Returns the answer, and the summary of what was written to each draft."""
        tensors, options = [self.mapped[operand] for operand in operands], self._within_limit(options)
        if isinstance(query, str):
            analyze, semiring = partial(optimizer.analyze, query), options.get("semiring")
        else:
            analyze, semiring = partial(_posted(query).analyze), query.get("semiring")
        with connect(self._cluster) as client:
            execute = partial(analyze, *tensors, **options, progress=self._progress, client=client)
            try:
                profile = execute()
            except MemoryError:
                if len(drafts) != 1:
                    raise
                profile = None  # retried below, once the traceback has let go of the arrays
            if profile is None:
                unlimited = options | {"memory_limit_bytes": None}
                plan = optimizer.plan(query, *tensors, **unlimited) if isinstance(query, str) else _posted(query)
                with _spilling.capped(drafts[0], plan, room) as archive:
                    profile = execute(out=archive)
                summaries = [_arrays.seal(drafts[0], _spilling.unpack(drafts[0]), self._limits.memory_bytes)]
                result = _arrays.read(drafts[0])
            else:
                result = profile.result
                summaries = _store(result, drafts, room)
        return {"result": describe(result, semiring), "profile": lossless(json.loads(profile.to_json()))}, summaries

    def parse(self, upload: Path, options: Options, draft: Path, room: int) -> tuple[dict[str, Any], list[str]]:
        """Returns the summary, and the loader's warnings."""
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                array = optimizer.load(upload, max_unpacked_bytes=self._limits.unpacked_bytes, **options)
        except optimizer.EinplanError as error:
            detail = str(error).replace(str(upload), "the file").replace("max_unpacked_bytes", "--max-unpacked-bytes")
            raise Problem(413 if isinstance(error, MemoryError) else 422, detail) from None
        upload.unlink()
        notes = [str(warning.message).replace(str(upload), "the file") for warning in caught]
        return _arrays.write(draft, array, room), notes

    def export(self, folder: Path, format: str, target: Path) -> None:
        array, most = _arrays.read(folder), self._limits.unpacked_bytes
        densified = format.startswith("npy") and scipy.sparse.issparse(array)
        if densified and math.prod(array.shape) * array.dtype.itemsize > most:
            raise over_limit(422, "the tensor's dense size", "max-unpacked-bytes", most)
        try:
            optimizer.save(target, array, format=format)
        except optimizer.EinplanError as error:
            detail = str(error).replace(str(target), "the download")
            raise Problem(507 if isinstance(error, OSError) else 422, detail) from None

    def _within_limit(self, options: Options) -> Options:
        """A request may lower the server's limit, but not raise it."""
        asked = options.get("memory_limit_bytes") or math.inf
        return options | {"memory_limit_bytes": min(asked, self._limits.memory_bytes)}


def _posted(plan: dict[str, Any]) -> optimizer.Plan:
    return optimizer.Plan.from_json(json.dumps(plan))


def _store(result: Any, drafts: list[Path], room: int) -> list[dict[str, Any]]:
    outputs = result if isinstance(result, tuple) else (result,)
    if drafts and len(drafts) != len(outputs):
        raise Problem(422, f"save_as has {len(drafts)} name(s) for {len(outputs)} result(s)")
    return [_arrays.write(draft, output, room) for draft, output in zip(drafts, outputs, strict=False)]


def _statistics(operands: list[Operand]) -> list[optimizer.TensorStats]:
    found = []
    for number, operand in enumerate(operands):
        text = (operand / _arrays.STATISTICS).read_text() if isinstance(operand, Path) else json.dumps(operand)
        try:
            found.append(optimizer.TensorStats.from_json(text))
        except optimizer.EinplanError as error:
            raise Problem(422, f"tensors.{number}: {error}") from None
    return found
