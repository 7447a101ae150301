"""`einsum`, `compute` and `analyze`: plan and run in one call."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from optimizer._api.destination import Destination
from optimizer._api.options import Options, parse_options
from optimizer._api.profile import Profile, profile_of
from optimizer._api.sources import Source, by_position, is_lazy, is_plain, lazily, of_lazy, source_of
from optimizer._api.tensor import Tensor, as_operands
from optimizer._cache import Cache
from optimizer._frontend.subscripts import split_arguments
from optimizer._machine import SLIGHT_BYTES, collector_paused
from optimizer._planner import constants
from optimizer._planner.planner import PLANNER
from optimizer._runtime.call import Call
from optimizer._runtime.cluster.remote import client_of
from optimizer._runtime.first_calls import quickest_call
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand
from optimizer._tensors.summaries import buckets_for, looks_at_zeros, scanning_bytes

# In front of the plan cache, so that a repeated call finds its drivers and kernels with one lookup.
CALLS: Cache[Any] = Cache(512)
# The same calls by their subscripts and options as written, which then need not even be parsed.
_AS_WRITTEN: Cache[tuple[Any, Settings]] = Cache(512)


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
    distinct: Any = False,
) -> Any:
    """`numpy.einsum` for any mix of sparse and dense operands, run by the cheapest plan found.

    The result is sparse when at least two of its indices appear in sparse operands, unless `output` is
    "dense" or "sparse". `optimize` may be a path, which is then followed. `scheduler` is "cost", "greedy" or
    "default"; `estimator` is "auto", "uniform", "chain", "norms" or "sketch"; `backend` is "auto", "reference"
    or "compiled". `cache=False` bypasses the plan and kernel caches.

    `distinct=True` keeps only the terms in which all indices differ, and `distinct="ijk"` those in which these do.

    The subscripts may be a program in index notation, and the operands one mapping from their names. If an operand is
    lazy, so is the result, and likewise if one is `Labelled`.

    The run holds at most `memory_limit_bytes` beside its operands, by default a safe share of what is free. If `out`
    is a path, the result is written there block by block. `progress` is called with the fraction done, and stops the
    run by raising. With a Dask `client`, the work is done on its cluster, and with `out=client` the result stays
    there as a `Tensor`.
    """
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
    plain = is_plain(subscripts, operands)
    if not plain and is_lazy(subscripts, operands := tuple(by_position(subscripts, operands))):
        given = Options(*options, progress, client)._asdict() | {"out": out, "order": order, "distinct": distinct}
        usual = Options._field_defaults | {"out": None, "order": "K", "distinct": False}
        return lazily(
            subscripts,
            operands,
            {name: x for name, x in given.items() if x is not usual[name] and (type(x) is not str or x != usual[name])},
        )
    if order != "K" or not (out is progress is client is None and plain and distinct is False):
        source = source_of(subscripts, operands, {"distinct": distinct}, lift_numbers=True)
        return _run(source, Options(*options, progress, client), Destination(out, order, casting), None)

    if type(subscripts) is not str:
        subscripts, operands = split_arguments(subscripts, operands)
    tensors = as_operands(operands, memory_limit_bytes and Options(*options).settings().limit)
    count_zeros = looks_at_zeros(tensors)
    buckets = [
        given._bucket if type(given) is Tensor else tensor.bucket(count_zeros)
        for given, tensor in zip(operands, tensors, strict=True)
    ]
    key = (subscripts, options, *buckets, *_twins(tensors))
    try:
        found = _AS_WRITTEN.get(key)
    except TypeError:  # a path given as a list; the plan cache still serves it
        found, cache = None, False
    if found is None:
        with collector_paused():
            source, chosen = source_of(subscripts, operands, {}, lift_numbers=True), Options(*options)
            found = _prepared(source, tensors, chosen, Destination(None), None)
        if found[1].client is not None:
            return Destination(None).deliver(*found, tensors, None)
        if cache:
            _AS_WRITTEN.put(key, found)
    return found[0].run(tensors, found[1])


def compute(expressions: Any, /, **options: Any) -> Any:
    """The value of a lazy array. A list of them is planned as one program, and gives a tuple.

    The options are those of `einsum`, but for `dtype` and `semiring`, which belong to the expression.
    """
    destination = Destination.taken_from(options)
    chosen = parse_options("compute", options)
    return _run(of_lazy(expressions, chosen.meaning, lift_numbers=True), chosen, destination, None)


def analyze(subscripts: Any, /, *operands: Any, **options: Any) -> Profile:
    """Run an einsum or a program as `einsum` would, and time every phase of it, planning included."""
    destination, recorder = Destination.taken_from(options), Recorder()
    source = source_of(subscripts, operands, options, lift_numbers=False)
    return profile_of(_run(source, parse_options("analyze", options), destination, recorder), recorder)


def _run(source: Source, options: Options, destination: Destination, recorder: Recorder | None) -> Any:
    options, started = destination.applied_to(options), perf_counter()
    source = source.aligned(limit := options.settings().limit)
    if source.alignment and destination.dtype is None:
        options = options._replace(output=source.alignment.output_for(options.output))
    operands = as_operands(source.arrays, limit, options.client, source.titles)
    if recorder:
        recorder.phases["conversion"] += perf_counter() - started
    call, settings = _prepared(source, operands, options, destination, recorder)
    return destination.deliver(call, settings, operands, recorder, source.alignment)


def _prepared(
    source: Source, operands: Sequence[Operand], options: Options, destination: Destination, recorder: Recorder | None
) -> tuple[Any, Settings]:
    options = options._replace(client=client_of(operands, options.client))
    program = source.program([operand.signature for operand in operands], options.meaning, destination.dtype)
    destination.check(program, options)
    request = options.request(settings := options.settings(), program)
    if (
        settings.limit is not None
        and request.estimator == "auto"
        and scanning_bytes(operands) > settings.limit + SLIGHT_BYTES
    ):
        request = request._replace(scans=False)
    if destination.dtype is not None:
        request = request._replace(output="dense")
    # A profile, a file, a caller's array and a cluster each need to see the plan.
    is_private = destination.is_plain and recorder is settings.client is None
    prepare = quickest_call if is_private else partial(Call.prepare, recorder=recorder)
    if recorder or not settings.cache:
        return prepare(PLANNER, program, operands, request, settings), settings
    key = (
        program,
        request,
        settings.backend,
        constants.current(),
        *buckets_for(program, operands),
        *_twins(operands),
        is_private,
    )
    return CALLS.get(key) or CALLS.put(key, prepare(PLANNER, program, operands, request, settings)), settings


def _twins(operands: Sequence[Operand]) -> Iterable[int]:
    """For each, the number of the first that is the same operand."""
    return map({}.setdefault, operands, range(len(operands)))  # type: ignore[arg-type]
