"""`einsum`, `compute` and `analyze`: plan and run in one call."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from optimizer._api.destination import Destination
from optimizer._api.habits import hashable, looks_of, note_call, replayed
from optimizer._api.in_place import InPlaceCall, all_checked, may_lie_in_place
from optimizer._api.options import Options, parse_options
from optimizer._api.profile import Profile, profile_of
from optimizer._api.repeats import Repeat, key_of
from optimizer._api.sources import Source, by_position, is_lazy, is_plain, lazily, of_lazy, source_of
from optimizer._api.tensor import Tensor, as_operands
from optimizer._cache import Cache
from optimizer._frontend.subscripts import split_arguments
from optimizer._logical.program import Program
from optimizer._machine import SLIGHT_BYTES, collector_paused
from optimizer._planner import constants
from optimizer._planner.planner import PLANNER
from optimizer._runtime.call import Call
from optimizer._runtime.cluster.remote import client_of
from optimizer._runtime.first_calls import quickest_call
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand
from optimizer._tensors.summaries import buckets_for, einsum_buckets, scanning_bytes, zero_of

# In front of the plan cache, so that a repeated call finds its drivers and kernels with one lookup.
CALLS: Cache[Any] = Cache(512)
# The same calls by their subscripts and options as written, which then need not even be parsed.
_AS_WRITTEN: Cache[tuple[Any, Settings]] = Cache(512)
# The same for lazy arrays, by their traces.
_REPEATS: Cache[Repeat] = Cache(512)
_USUAL = [*Options._field_defaults.items(), ("out", None), ("order", "K"), ("distinct", False)]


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
    key, is_usual = None, out is progress is client is None and order == "K"
    if is_usual and type(subscripts) is str:
        if len(operands) == 1 and type(operands[0]) is dict:
            operands = tuple(by_position(subscripts, operands))
        looks, items = looks_of(operands)
        key = (subscripts, written, looks) if looks and (written := hashable((options, distinct))) else None
        if key and (result := replayed(key, items)) is not None:
            return result
    plain = is_plain(subscripts, operands)
    if not plain and is_lazy(subscripts, operands := tuple(by_position(subscripts, operands))):
        given = zip(_USUAL, (*options, progress, client, out, order, distinct), strict=True)
        changed = {name: x for (name, usual), x in given if x is not usual and (type(x) is not str or x != usual)}
        return lazily(subscripts, operands, changed)
    if not (is_usual and plain and distinct is False):
        source = source_of(subscripts, operands, {"distinct": distinct}, lift_numbers=True)
        destination, note = Destination(out, order, casting), partial(note_call, key, items) if key else None
        return _run(source, Options(*options, progress, client), destination, None, note)

    if type(subscripts) is not str:
        subscripts, operands = split_arguments(subscripts, operands)
    tensors = as_operands(operands, memory_limit_bytes and Options(*options).settings().limit, defers=True)
    known = [given._bucket if type(given) is Tensor else None for given in operands]
    buckets = einsum_buckets(tensors, zero_of(semiring), known)
    call, settings = _as_written(subscripts, options, tensors, buckets, memory_limit_bytes is None)
    if settings.client is not None:
        return Destination(None).deliver(call, settings, all_checked(tensors), None)
    result = call.run(tensors, settings)
    if key:
        note_call(key, items, call, tensors, settings, semiring)
    return result


def _as_written(
    subscripts: Any, options: tuple[Any, ...], tensors: Sequence[Any], buckets: Sequence[Hashable], in_place: bool
) -> tuple[Any, Settings]:
    key = (subscripts, options, *buckets, *_twins(tensors))
    try:
        if found := _AS_WRITTEN.get(key):
            return found
        is_kept = True
    except TypeError:  # a path given as a list; the plan cache still serves it
        is_kept = False
    chosen = Options(*options)
    if in_place and may_lie_in_place(tensors) and client_of(tensors, None) is None:

        def find(checked: Sequence[Operand]) -> Any:
            own = einsum_buckets(checked, zero_of(chosen.semiring))
            return _as_written(subscripts, options, checked, own, False)[0]

        found = InPlaceCall(subscripts, chosen, find), chosen.settings()
    else:
        with collector_paused():
            source = source_of(subscripts, tensors := all_checked(tensors), {}, lift_numbers=True)
            program = _program(source, tensors, chosen, destination := Destination(None))
            found = _prepared(program, tensors, chosen, destination, None)
    return _AS_WRITTEN.put(key, found) if is_kept and chosen.cache and found[1].client is None else found


def compute(expressions: Any, /, **options: Any) -> Any:
    """The value of a lazy array. A list of them is planned as one program, and gives a tuple.

    The options are those of `einsum`, but for `dtype` and `semiring`, which belong to the expression.
    """
    key, leaves = key_of(expressions, options)
    if repeat := _REPEATS.get(key):
        looks, items = looks_of(arrays := repeat.arrays(leaves))
        if looks and (result := replayed((repeat, looks), items)) is not None:
            return result
        operands = repeat.operands(arrays)
        if call := repeat.get(conditions := repeat.key(operands)):
            result = call.run(operands, repeat.settings)
            if looks:
                note_call((repeat, looks), items, call, operands, repeat.settings, repeat.program)
            return result
    destination = Destination.taken_from(options)
    chosen = parse_options("compute", options)
    source = of_lazy(expressions, chosen.meaning, lift_numbers=True)
    if key is None or not (destination.is_plain and chosen.cache) or chosen.client is not None:
        return _run(source, chosen, destination, None)
    if repeat is None:
        operands = as_operands(source.arrays, chosen.settings().limit, None, source.titles)
    program = _program(source, operands, chosen, destination)
    call, settings = _prepared(program, operands, chosen, destination, None)
    if settings.client is None:
        if repeat is None:
            repeat = _REPEATS.put(key, Repeat(source, program, leaves, settings))
            conditions = repeat.key(operands)
        repeat.put(conditions, call)
    return destination.deliver(call, settings, operands, None)


def analyze(subscripts: Any, /, *operands: Any, **options: Any) -> Profile:
    """Run an einsum or a program as `einsum` would, and time every phase of it, planning included."""
    destination, recorder = Destination.taken_from(options), Recorder()
    source = source_of(subscripts, operands, options, lift_numbers=False)
    return profile_of(_run(source, parse_options("analyze", options), destination, recorder), recorder)


def _run(
    source: Source,
    options: Options,
    destination: Destination,
    recorder: Recorder | None,
    note: Callable[[Any, Sequence[Operand], Settings, Program], None] | None = None,
) -> Any:
    """`note` hears of the call once it has been made."""
    options, started = destination.applied_to(options), perf_counter()
    source = source.aligned(limit := options.settings().limit)
    if source.alignment and destination.dtype is None:
        options = options._replace(output=source.alignment.output_for(options.output))
    operands = as_operands(source.arrays, limit, options.client, source.titles)
    if recorder:
        recorder.phases["conversion"] += perf_counter() - started
    program = _program(source, operands, options, destination)
    call, settings = _prepared(program, operands, options, destination, recorder)
    result = destination.deliver(call, settings, operands, recorder, source.alignment)
    if note:
        note(call, operands, settings, program)
    return result


def _program(source: Source, operands: Sequence[Operand], options: Options, destination: Destination) -> Program:
    return source.program([operand.signature for operand in operands], options.meaning, destination.dtype)


def _prepared(
    program: Program, operands: Sequence[Operand], options: Options, destination: Destination, recorder: Recorder | None
) -> tuple[Any, Settings]:
    options = options._replace(client=client_of(operands, options.client))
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
