"""From the storage that a plan's last step made to the array that the caller gets."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.trace import Trace
from optimizer._formats import convert
from optimizer._formats.export import export_dense, export_sparse
from optimizer._formats.fibres import Level
from optimizer._formats.storage import Storage
from optimizer._logical.query import Query
from optimizer._machine import (
    require_bytes,
)
from optimizer._planner.contraction.problem import Request
from optimizer._tensors.operand import Operand


class Computed(NamedTuple):
    storage: Storage
    placement: tuple[int, ...]  # the level that holds each axis of the result
    padded: bool  # it may store zeros that are no entries
    borrowed: bool  # its tree may be an operand's


class ResultForm:
    """The kind of array that a call returns, whichever plan computes it."""

    def __init__(self, query: Query, request: Request, sparse: bool) -> None:
        self._query = query
        self._dtype = request.dtype
        self._zero = request.semiring.zero
        self._sparse = sparse

    def export(self, computed: Computed, operands: Sequence[Operand], trace: Trace | None) -> Any:
        storage, placement, padded, borrowed = computed
        started = perf_counter() if trace else 0.0
        zero = self._zero
        if self._sparse:
            if borrowed:
                require_bytes(storage.nbytes - storage.values.nbytes, "the result's coordinates")
                tree = [level and Level(level.size, level.pos.copy(), level.crd.copy()) for level in storage.tree]
                storage = Storage(storage.shape, tuple(tree), storage.values, storage.ordered)
            if not storage.tree and placement != tuple(sorted(placement)):
                storage = Storage(self._query.shape(self._query.output), (), storage.values.transpose(placement))
                placement = tuple(sorted(placement))
            if padded or len(storage.tree) < len(placement):
                storage = convert.sparsify(storage, zero if padded or not storage.tree else None)
            result = export_sparse(storage, placement, zero, any([operand.pydata for operand in operands]))
        else:
            result = export_dense(storage, placement, zero)
            if result.dtype != self._dtype:
                require_bytes(result.size * self._dtype.itemsize, "the result")
                with np.errstate(over="ignore"):
                    result = result.astype(self._dtype)
            if not placement:
                result = result[()]
        if trace:
            trace.phases["conversion"] += perf_counter() - started
        return result
