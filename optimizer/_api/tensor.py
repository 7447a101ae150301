"""`Tensor` and `stats`, and how anything that users pass becomes an operand."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, MemoryLimitError
from optimizer._machine import SLIGHT_BYTES, Allowance, allowing, format_bytes
from optimizer._statistics.summary import Summary
from optimizer._statistics.tensor_stats import TensorStats, detach, summary_of
from optimizer._tensors.ingest import ingest, isolate
from optimizer._tensors.operand import Operand


class Tensor:
    """An immutable copy of an array, which keeps its statistics and converted layouts between calls."""

    __slots__ = ("_bucket", "_operand")

    def __init__(self, array: Any) -> None:
        self._operand: Operand = array._operand if isinstance(array, Tensor) else isolate(_ingest(array, "the array"))
        self._bucket: Hashable = self._operand.bucket(count_zeros=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._operand.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._operand.storage.values.dtype

    @property
    def nnz(self) -> int:
        """The number of values stored."""
        return self._operand.storage.values.size

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, nnz={self.nnz}, dtype='{self.dtype}')"


def stats(array: Any) -> TensorStats:
    """Measure all that the planner can use of an array. The JSON form takes at most 100 kB."""
    if isinstance(array, TensorStats):
        return array
    return detach(as_operands([array])[0].summary(count_zeros=True))


def _ingest(array: Any, name: str) -> Operand:
    if isinstance(array, TensorStats):
        raise DTypeError(f"{name} is a TensorStats, which is enough to plan but not to run; pass the tensor itself")
    return ingest(array, name)


def as_operands(arrays: Sequence[Any], limit: float | None = None) -> list[Operand]:
    """An array that is passed several times becomes one operand, and so shares its conversions."""
    if limit is not None:
        return _operands_within(arrays, limit)
    seen: dict[int, Operand] = {}
    operands: list[Operand] = []
    for array in arrays:
        if isinstance(array, Tensor):
            operand = array._operand
        elif (found := seen.get(id(array))) is not None:
            operand = found
        else:
            operand = seen[id(array)] = _ingest(array, f"operand {len(operands)}")
        operands.append(operand)
    return operands


def _operands_within(arrays: Sequence[Any], limit: float) -> list[Operand]:
    made: dict[int, Operand] = {}
    held = 0
    for number, array in enumerate(arrays):
        if id(array) not in made:
            allowance = Allowance(limit + SLIGHT_BYTES, held)
            try:
                with allowing(allowance):
                    operand = array._operand if isinstance(array, Tensor) else _ingest(array, f"operand {number}")
            except MemoryLimitError as error:
                raise MemoryLimitError(
                    f"operand {number} does not fit in {format_bytes(limit)} of memory: {error}; "
                    "raise memory_limit_bytes, or pass it as a Tensor or as CSR with sorted indices"
                ) from None
            if allowance.held > held:
                operand.copied_bytes = operand.storage.nbytes
                held += operand.copied_bytes
            made[id(array)] = operand
    return [made[id(array)] for array in arrays]


def summaries_of(items: Sequence[Any]) -> list[Summary]:
    """Operands may be statistics. Measured statistics that are equal are taken to describe one tensor."""
    operands = as_operands([0 if isinstance(item, TensorStats) else item for item in items])
    sparse = [s for s in items if isinstance(s, TensorStats) and summary_of(s).sparse]
    count_zeros = looks_at_zeros(operands) or (len(items) > 2 and bool(sparse))
    measured: dict[Hashable, Summary] = {}
    summaries = []
    for item, operand in zip(items, operands, strict=True):
        if not isinstance(item, TensorStats):
            summaries.append(operand.summary(count_zeros))
        elif (summary := summary_of(item)).degrees is None:
            summaries.append(summary_of(TensorStats(item.shape, item.nnz, item.dtype, item.layout)))
        else:
            samples = tuple((axis.norms, axis.coordinates.tobytes()) for axis in summary.degrees)
            summaries.append(measured.setdefault((summary.shape, summary.nnz, summary.bucket, samples), summary))
    return summaries


def looks_at_zeros(operands: Sequence[Operand]) -> bool:
    """A dense vector can be a selective filter, which matters once there is a join to filter."""
    return len(operands) > 2 and any([operand.storage.tree for operand in operands])
