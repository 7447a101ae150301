"""`Tensor` and `stats`, and how anything that users pass becomes an operand."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from optimizer._errors import MemoryLimitError, OptionError
from optimizer._formats.mapping import is_mapped
from optimizer._logical.program import Signature
from optimizer._machine import SLIGHT_BYTES, Allowance, allowing, format_bytes
from optimizer._names.labelled import unlabelled
from optimizer._runtime.cluster.remote import RemoteOperand, client_of, from_dask, is_dask_array, upload
from optimizer._runtime.cluster.workers import check_client
from optimizer._stats.summary import Summary
from optimizer._stats.tensor_stats import TensorStats, detach, summary_of
from optimizer._tensors.ingest import ingest, isolate
from optimizer._tensors.operand import Operand
from optimizer._tensors.raw import deferred
from optimizer._tensors.summaries import looks_at_zeros
from optimizer._tensors.unpacking import blocks_of


class Tensor:
    """An immutable copy of an array, which keeps its statistics and converted layouts between calls.

    With a Dask `client`, the copy is spread over the cluster's workers, and einsums on it run there.

    With `mapped=True`, the parts of the array that are read-only memory maps are not copied, so it may be larger than
    memory. Their files must then stay as they are for as long as the `Tensor` is used.
    """

    __slots__ = ("_bucket", "_operand", "_relabelled", "_token")

    def __init__(self, array: Any, *, client: Any = None, mapped: bool = False) -> None:
        if not isinstance(mapped, bool | np.bool_):
            raise OptionError(f"mapped must be True or False, not {mapped!r}")
        if client is None and isinstance(array, Tensor):
            operand = array._operand
            if not (mapped or isinstance(operand, RemoteOperand)) and is_mapped(operand.storage):
                operand = isolate(operand, mapped=False)
        elif client is None:
            operand = isolate(ingest(array, "the array"), mapped)
            operand.blocks = (blocks := blocks_of(array, "the array")) and isolate(blocks, mapped)
        else:
            check_client(client)
            (operand,) = as_operands([array], None, client)
            client_of([operand], client)
            if not isinstance(operand, RemoteOperand):
                # Workers in this process are handed the arrays themselves, and not a message made of them.
                shared = client.scheduler.address.startswith("inproc")
                operand = upload(isolate(operand, mapped) if shared else operand, client)
        self._operand: Operand = operand
        self._bucket: Hashable = self._operand.bucket(count_zeros=True)
        if blocks := getattr(operand, "blocks", None):
            self._bucket = self._bucket, blocks.shape
        self._relabelled: dict[Hashable, Tensor] = {}  # itself under the names that it has shared with others
        self._token = object()  # stands for it in keys, which must not keep it alive

    @property
    def shape(self) -> tuple[int, ...]:
        return self._operand.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._operand.dtype

    @property
    def nnz(self) -> int:
        """The number of values stored."""
        return self._operand.summary().nnz

    @property
    def _signature(self) -> Signature:
        return self._operand.signature

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, nnz={self.nnz}, dtype='{self.dtype}')"


def tensor_of(operand: Operand) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._operand, tensor._bucket, tensor._relabelled = operand, operand.bucket(count_zeros=True), {}
    tensor._token = object()
    return tensor


def stats(array: Any) -> TensorStats:
    """Measure all that the planner can use of an array. The JSON form takes at most 100 kB."""
    if isinstance(array := unlabelled(array), TensorStats):
        return array
    return detach(as_operands([array])[0].summary(count_zeros=True))


def as_operands(
    arrays: Sequence[Any],
    limit: float | None = None,
    client: Any = None,
    titles: Sequence[str] = (),
    defers: bool = False,
) -> list[Any]:
    """An array that is passed several times becomes one operand, and so shares its conversions.

    If it `defers` the checks, a large SciPy matrix becomes a `RawMatrix`.
    """
    if client is not None:
        arrays = _left_on_cluster(arrays, client)
    if limit is not None:
        return _operands_within(arrays, limit, titles)
    seen: dict[int, Any] = {}
    operands: list[Any] = []
    operand: Any
    for array in arrays:
        if isinstance(array, Tensor):
            operand = array._operand
        elif (found := seen.get(id(array))) is not None:
            operand = found
        else:
            title = _title(titles, len(operands))
            raw = deferred(array, title) if defers and type(array) is not np.ndarray else None
            operand = seen[id(array)] = raw or ingest(array, title)
        operands.append(operand)
    return operands


def _left_on_cluster(arrays: Sequence[Any], client: Any) -> list[Any]:
    check_client(client)
    kept: dict[int, Tensor] = {}
    for number, array in enumerate(arrays):
        if is_dask_array(array) and id(array) not in kept:
            kept[id(array)] = tensor_of(from_dask(array, client, f"operand {number}"))
    return [kept.get(id(array), array) for array in arrays]


def _title(titles: Sequence[str], number: int) -> str:
    return titles[number] if number < len(titles) else f"operand {number}"


def _operands_within(arrays: Sequence[Any], limit: float, titles: Sequence[str]) -> list[Operand]:
    made: dict[int, Operand] = {}
    held = 0
    for number, array in enumerate(arrays):
        if id(array) not in made:
            allowance = Allowance(limit + SLIGHT_BYTES, held)
            try:
                with allowing(allowance):
                    operand = array._operand if isinstance(array, Tensor) else ingest(array, _title(titles, number))
            except MemoryLimitError as error:
                raise MemoryLimitError(
                    f"{_title(titles, number)} does not fit in {format_bytes(limit)} of memory: {error}; "
                    "raise memory_limit_bytes, or pass it as a Tensor or as CSR with sorted indices"
                ) from None
            if allowance.held > held:
                operand.copied_bytes = int(min(operand.storage.nbytes, allowance.held - held))
                held += operand.copied_bytes
            made[id(array)] = operand
    return [made[id(array)] for array in arrays]


_STAND_IN = Tensor(np.zeros(()))  # for statistics, so that the operands beside them keep their numbers


def summaries_of(items: Sequence[Any], titles: Sequence[str] = (), zero: float = 0) -> list[Summary]:
    """Operands may be statistics. Measured statistics that are equal are taken to describe one tensor."""
    items = [_statistics_of_dask(item) if is_dask_array(item) else item for item in items]
    operands = as_operands([_STAND_IN if isinstance(item, TensorStats) else item for item in items], titles=titles)
    sparse = [s for s in items if isinstance(s, TensorStats) and summary_of(s).sparse]
    count_zeros = looks_at_zeros(operands, zero) or (len(items) > 2 and bool(sparse))
    measured: dict[Hashable, Summary] = {}
    summaries = []
    for item, operand in zip(items, operands, strict=True):
        if not isinstance(item, TensorStats):
            summaries.append(operand.summary(count_zeros, zero))
        elif (summary := summary_of(item)).degrees is None:
            summaries.append(summary.unscanned())
        else:
            samples = tuple((axis.norms, axis.coordinates.tobytes()) for axis in summary.degrees)
            summaries.append(measured.setdefault((summary.shape, summary.nnz, summary.bucket, samples), summary))
    return summaries


def _statistics_of_dask(array: Any) -> Any:
    """Planning for a dense Dask array needs none of its chunks."""
    return TensorStats(array.shape, None, array.dtype) if isinstance(array._meta, np.ndarray) else array.compute()
