"""The work that workers do. An operand is a stored tensor's folder, or the fields of its statistics."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import optimizer
from server import _arrays
from server._problem import Problem, over_limit
from server._values import describe, lossless

Operand = Path | dict[str, Any]
Options = dict[str, Any]
_MAPPED_TENSORS = 32
# A comparison runs each of three plans at least three times.
_RUNS_PER_COMPARISON = 12


class Tasks:
    def __init__(
        self,
        seconds: float,
        memory_bytes: int,
        unpacked_bytes: int,
        cluster: str | None,
        progress: Callable[[float], None],
    ) -> None:
        self._seconds = seconds
        self._memory_bytes = memory_bytes
        self._unpacked_bytes = unpacked_bytes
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
            tensors, options = [self.mapped[operand] for operand in operands], self._for_running(options)
        else:
            tensors = _statistics(operands)
        comparison = optimizer.compare(einsum, *tensors, max_seconds=self._seconds / _RUNS_PER_COMPARISON, **options)
        answer = json.loads(comparison.to_json())
        for name, contender in comparison.schedulers.items():
            chosen = contender.plan
            answer["schedulers"][name] |= {
                "steps": chosen and lossless([step._asdict() for step in chosen.steps]),
                "explanation": chosen and chosen.explain(loops=True),
            }
        return json.dumps(answer, allow_nan=False)

    def run(
        self, query: str | dict[str, Any], operands: list[Path], options: Options, drafts: list[Path], room: int
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """`query` is an einsum or a plan. Returns the answer, and the summary of what was written to each draft."""
        tensors, options = [self.mapped[operand] for operand in operands], self._for_running(options)
        if isinstance(query, str):
            profile = optimizer.analyze(query, *tensors, **options)
            semiring = options.get("semiring", "plus_times")
        else:
            profile = optimizer.Plan.from_json(json.dumps(query)).analyze(*tensors, **options)
            semiring = query.get("semiring", "plus_times")
        several = isinstance(profile.result, tuple)
        results = profile.result if several else (profile.result,)
        if drafts and len(drafts) != len(results):
            raise Problem(422, f"save_as has {len(drafts)} name(s) for {len(results)} result(s)")
        summaries = [_arrays.write(draft, result, room) for draft, result in zip(drafts, results, strict=False)]
        described = [describe(result, semiring) for result in results]
        answer = {"result": described if several else described[0], "profile": lossless(json.loads(profile.to_json()))}
        return answer, summaries

    def parse(self, upload: Path, options: Options, draft: Path, room: int) -> dict[str, Any]:
        try:
            array = optimizer.load(upload, max_unpacked_bytes=self._unpacked_bytes, **options)
        except optimizer.EinplanError as error:
            detail = str(error).replace(str(upload), "the file").replace("max_unpacked_bytes", "--max-unpacked-bytes")
            raise Problem(413 if isinstance(error, MemoryError) else 422, detail) from None
        upload.unlink()
        return _arrays.write(draft, array, room)

    def export(self, folder: Path, format: str, target: Path) -> None:
        array = _arrays.read(folder)
        if format.startswith("npy") and math.prod(array.shape) * array.dtype.itemsize > self._unpacked_bytes:
            raise over_limit(422, "the tensor's dense size", "max-unpacked-bytes", self._unpacked_bytes)
        try:
            optimizer.save(target, array, format=format)
        except optimizer.EinplanError as error:
            detail = str(error).replace(str(target), "the download")
            raise Problem(507 if isinstance(error, OSError) else 422, detail) from None

    def _for_running(self, options: Options) -> Options:
        return options


def _statistics(operands: list[Operand]) -> list[optimizer.TensorStats]:
    found = []
    for number, operand in enumerate(operands):
        text = (operand / _arrays.STATISTICS).read_text() if isinstance(operand, Path) else json.dumps(operand)
        try:
            found.append(optimizer.TensorStats.from_json(text))
        except optimizer.EinplanError as error:
            raise Problem(422, f"tensors.{number}: {error}") from None
    return found
