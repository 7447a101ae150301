"""Results as JSON that every parser reads without loss."""

import math
from typing import Any

import numpy as np
import scipy.sparse

import optimizer
from server._arrays import labelled, names_of, summary

_MOST_VALUES = 10_000
_EXACT_IN_A_DOUBLE = 2**53


def describe(result: Any, semiring: str | None) -> Any:
    """A small result comes with all its cells. A sparse one of large shape comes with its entries, if they are few.

    The names come with either, and otherwise if they are few.
    """
    if isinstance(result, tuple):
        return [describe(output, semiring) for output in result]
    names, result = names_of(labelled(result)), labelled(result).array
    described = summary(result)
    sparse = scipy.sparse.issparse(result)
    if math.prod(size or 1 for size in described["shape"]) <= _MOST_VALUES:
        if sparse:  # `toarray` would put 0 where the semiring's zero belongs
            result = optimizer.einsum("...->...", result, semiring=semiring or "plus_times", output="dense")
        described["value"] = lossless(np.asarray(result).tolist())
    elif sparse and result.nnz <= _MOST_VALUES:
        listed = result.tocoo()
        described["entries"] = lossless({"coords": [c.tolist() for c in listed.coords], "values": listed.data.tolist()})
    if "value" in described or "entries" in described or sum([len(own or ()) for own in names]) <= _MOST_VALUES:
        described["labels"] = [None if own is None else list(own) for own in names]
    return described


def lossless(value: Any) -> Any:
    match value:
        case list():
            return list(map(lossless, value))
        case dict():
            return {key: lossless(item) for key, item in value.items()}
        case complex() | np.complexfloating():
            return {"re": lossless(value.real), "im": lossless(value.imag)}
        case float() | np.floating() if not np.isfinite(value):
            return "NaN" if np.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case np.floating() if not isinstance(value, float):  # longdouble, which `tolist` leaves as it is
            return str(value)
        case int() if abs(value) >= _EXACT_IN_A_DOUBLE:
            return str(value)
    return value
