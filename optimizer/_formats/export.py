"""Results as the arrays that users expect."""

from typing import Any, Literal

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import index_type
from optimizer._formats.levels import MOST_CSR_ROWS, is_addressable
from optimizer._formats.storage import Storage
from optimizer._machine import require_bytes

# "lean" is SciPy's too, but a matrix with far more rows than entries is a list of them, and not CSR.
# "bare" is "lean" for an operand that only the engine will see, which may be a `BareCsr`.
Style = Literal["scipy", "lean", "bare", "pydata"]


def suits_csr(rows: int, entries: int, style: Style) -> bool:
    return rows < MOST_CSR_ROWS and (style not in ("lean", "bare") or is_addressable(rows, entries))


def export_dense(storage: Storage, placement: tuple[int, ...], zero: float) -> np.ndarray:
    """`placement` is the level that holds each axis of the result."""
    values = convert.densify(storage, zero) if storage.tree else storage.values
    return values.transpose(placement)


def export_sparse(storage: Storage, placement: tuple[int, ...], zero: float, style: Style) -> Any:
    """Every level must be in the tree. The result takes over the storage's arrays."""
    if len(placement) == 2 and style != "pydata" and suits_csr(storage.shape[placement[0]], len(storage.values), style):
        by_rows = storage if placement == (0, 1) else convert.arrange(storage, (1, 0))
        return convert.as_csr(by_rows, by_rows.values)
    shape = tuple([storage.shape[level] for level in placement])
    columns = convert.listed(storage)
    coordinates = tuple(columns[level].astype(index_type(max(shape)), copy=False) for level in placement)
    if style == "pydata":
        import sparse

        require_bytes(len(storage.values) * (8 + storage.values.itemsize + 16 * len(shape)), "a pydata COO array")
        permutation = np.lexsort(coordinates[::-1])
        return sparse.COO(
            np.array(coordinates, dtype=np.intp)[:, permutation],
            storage.values[permutation],
            shape=shape,
            has_duplicates=False,
            sorted=True,
            fill_value=storage.values.dtype.type(zero),
        )
    import scipy.sparse

    result = scipy.sparse.coo_array((storage.values, coordinates), shape=shape)
    result.has_canonical_format = storage.ordered and list(placement) == sorted(placement)
    return result
