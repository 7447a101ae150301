"""`einsum` and `analyze`: plan and run in one call."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.call import Call
from optimizer._api.destinations import checked_out, placed, run_into
from optimizer._api.options import Options, choice, parse_options
from optimizer._api.profile import Profile, profile_of
from optimizer._api.tensor import Tensor, as_operands, looks_at_zeros
from optimizer._api.trace import Trace
from optimizer._cache import Cache
from optimizer._errors import ShapeError
from optimizer._frontend.subscripts import Subscripts, parse, split_arguments
from optimizer._logical.query import build_query
from optimizer._logical.semirings import numeric_dtype
from optimizer._runtime.cluster.remote import client_of
from optimizer._tensors.operand import Operand

# In front of the plan cache: a repeated call finds everything with one lookup, and parses nothing.
CALLS: Cache[Call] = Cache(512)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: str = "safe",
    order: str | None = "K",
    optimize: Any = True,
    scheduler: str = "cost",
    estimator: str = "auto",
    backend: str = "auto",
    output: str = "auto",
    semiring: str = "plus_times",
    memory_limit_bytes: float | None = None,
    threads: int | None = None,
    cache: bool = True,
    progress: Callable[[float], object] | None = None,
    client: Any = None,
) -> Any:
    """`numpy.einsum` for any mix of sparse and dense operands, run by the cheapest plan found.

    The result is sparse when at least two of its indices appear in sparse operands, unless `output` is
    "dense" or "sparse". `optimize` may be a path, which is then followed. `scheduler` is "cost", "greedy" or
    "default"; `estimator` is "auto", "uniform", "chain", "norms" or "sketch"; `backend` is "auto", "reference"
    or "compiled". `cache=False` bypasses the plan and kernel caches.

    The subscripts may be a program in index notation. If an operand is lazy, so is the result.

    The run holds at most `memory_limit_bytes` beside its operands, by default a safe share of what is free. If `out`
    is a path, the result is written there block by block. `progress` is called with the fraction done, and stops the
    run by raising. With a Dask `client`, the work is done on its cluster, and with `out=client` the result stays
    there as a `Tensor`.
    """
    if type(subscripts) is not str:
        subscripts, operands = split_arguments(subscripts, operands)
    options = (
        dtype,
        casting,
        optimize,
        scheduler,
        estimator,
        backend,
        output,
        semiring,
        threads,
        cache,
        memory_limit_bytes,
    )
    if out is not None and not isinstance(out, np.ndarray):
        return _run_once(subscripts, operands, Options(*options, progress, client), out, None)
    if order != "K":
        order = choice("order", order.upper() if isinstance(order, str) else order or "K", ("C", "F", "A", "K"))

    tensors = as_operands(operands, memory_limit_bytes and Options(*options).settings().limit, client)
    count_zeros = looks_at_zeros(tensors)
    buckets = [
        given._bucket if type(given) is Tensor else tensor.bucket(count_zeros)
        for given, tensor in zip(operands, tensors, strict=True)
    ]
    key = (subscripts, options, out is None or out.dtype, *buckets, *map(tensors.index, tensors))
    try:
        call = CALLS.get(key) if progress is client is None else None
    except TypeError:  # a path given as a list; the plan cache still serves it
        call, cache = None, False
    if call is None:
        call = _prepare(subscripts, tensors, Options(*options, progress, client), out, None)
        if cache and progress is call.settings.client is None:
            CALLS.put(key, call)

    if out is not None:
        if out.shape != (shape := call.query.shape(call.query.output)):
            raise ShapeError(f"out has the shape {out.shape}, but the result has {shape}")
        if not out.flags.writeable:
            raise ShapeError("out is read-only")
        np.copyto(out, call.run(tensors), casting="unsafe")
        return out
    result = call.run(tensors)
    if order != "K" and isinstance(result, np.ndarray):
        fortran = order == "F" or (order == "A" and all(t.is_fortran() for t in tensors if len(t.shape) > 1))
        return np.asarray(result, order="F" if fortran else "C")
    return result


def analyze(subscripts: Any, /, *operands: Any, **options: Any) -> Profile:
    """Run an einsum as `einsum` would, and time every phase of it, planning included."""
    parsed, operands = split_arguments(subscripts, operands)
    trace, out = Trace(), options.pop("out", None)
    return profile_of(_run_once(parsed, operands, parse_options("analyze", options), out, trace), trace)


def _run_once(
    subscripts: str | Subscripts, arrays: Sequence[Any], options: Options, out: Any, trace: Trace | None
) -> Any:
    """Past the cache of calls. `out` is None, a path or a client."""
    options = checked_out(out, options)
    started = perf_counter()
    operands = as_operands(arrays, options.settings().limit, options.client)
    if trace:
        trace.phases["conversion"] += perf_counter() - started
    call = _prepare(subscripts, operands, options, None, trace)
    return run_into(out, call, operands, trace)


def _prepare(
    subscripts: str | Subscripts,
    operands: Sequence[Operand],
    options: Options,
    out: np.ndarray | None,
    trace: Trace | None,
) -> Call:
    query = build_query(parse(subscripts) if isinstance(subscripts, str) else subscripts, [o.shape for o in operands])
    out_dtype = None if out is None else numeric_dtype(out.dtype, "the type of out")
    options = options._replace(client=client_of(operands, options.client))
    request = options.request([operand.dtype for operand in operands], out_dtype)
    return placed(Call.prepare(query, operands, request, options.settings(), trace))
