"""Plans to and from JSON. An einsum's plan has its query in place of what can be derived from that."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from optimizer._errors import DTypeError, PlanError
from optimizer._formats.levels import Levels
from optimizer._logical.checking import check_program, check_query, check_type, require
from optimizer._logical.program import Program, Signature, of_query
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.explain import Explanation
from optimizer._plan.guards import finite_guards
from optimizer._plan.schedule import Cut, Guard, Output, Partition, Rejected, Relabelling, Result, Schedule, Step
from optimizer._plan.totals import output_nnz, path_of
from optimizer._plan.validate import validate

FORMAT_VERSION = 2
_KINDS = ("einsum", "program")
_DEFAULTS = {
    "expression": (),
    "when": None,
    "check": None,
    "how": None,
    "orbits": (),
    "ranked": False,
    "mirror": (),
    "band": 0,
    "vital": False,
    "keeps_zeros": False,
    "distinct": (),
    "origin": None,
}


@dataclass(frozen=True)
class _Slicing:
    """One cut of a partition."""

    steps: tuple[int, ...]
    index: int
    parts: int
    bytes: float = 0.0


@dataclass(frozen=True, kw_only=True)
class _Common:
    output: Output
    steps: tuple[Step, ...]
    slicings: tuple[_Slicing, ...] = ()
    guards: tuple[Guard, ...] = ()
    scheduler: Literal["cost", "greedy", "default"] = "cost"
    estimator: str = "uniform"
    seconds: float = 0.0
    peak_bytes: float = 0.0
    rejected: tuple[Rejected, ...] = ()
    relabellings: tuple[Relabelling, ...] = ()


@dataclass(frozen=True)
class _OperandType:
    dtype: str
    sparse: bool


@dataclass(frozen=True)
class _OfEinsum(_Common):
    query: Query
    operands: tuple[_OperandType, ...]
    dtype: str
    semiring: str
    dtype_is_fixed: bool = False


@dataclass(frozen=True)
class _OfProgram(_Common):
    program: Program
    sizes: tuple[int, ...]
    labels: tuple[str, ...]
    results: tuple[Result, ...]


def to_json(schedule: Schedule) -> str:
    program = schedule.program
    assert program is not None
    # These follow from the rest, and are there for readers who only want the totals.
    document = {
        "version": FORMAT_VERSION,
        "kind": schedule.noun,
        "einsum": program.text or Explanation(schedule).title(),
        "semiring": program.semiring,
        "dtype": schedule.step_of(schedule.results[0]).dtype if schedule.results else None,
        "flops": schedule.flops,
        "output_nnz": output_nnz(schedule),
        "output_nnz_bound": output_nnz(schedule, bound=True),
    }
    common = {field.name: getattr(schedule, field.name) for field in fields(_Common) if field.name != "slicings"}
    common["slicings"] = tuple([_Slicing(p.steps, *cut, p.bytes) for p in schedule.partitions for cut in p.cuts])
    if program.query is None:
        own: _Common = _OfProgram(program, schedule.sizes, schedule.labels, schedule.results, **common)
    else:
        document["path"] = path_of(schedule)
        types = tuple([_OperandType(operand.dtype, operand.sparse) for operand in schedule.operands])
        own = _OfEinsum(program.query, types, schedule.steps[-1].dtype, program.semiring, bool(program.dtype), **common)
    return json.dumps(document | _plain(own), allow_nan=False)


def _plain(data: Any) -> Any:
    """Dataclasses and named tuples become objects."""
    if isinstance(data, tuple):
        if isinstance(data, Levels):
            return str(data)
        items = list(map(_plain, data))
        if not hasattr(data, "_fields"):
            return items
        return {name: item for name, item in zip(data._fields, items, strict=True) if (name, item) != ("how", None)}
    if not is_dataclass(data):
        return data
    found = {field.name: getattr(data, field.name) for field in fields(data)}
    return {name: _plain(value) for name, value in found.items() if (name, value) not in _DEFAULTS.items()}


def document_in(text: str | bytes) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"the plan is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "version" not in document:
        raise PlanError('a plan is a JSON object with a "version", as Plan.to_json writes it')
    if (version := document["version"]) not in (1, FORMAT_VERSION):
        raise PlanError(f"the plan has format version {version!r}, but this release reads 1 and {FORMAT_VERSION}")
    if (kind := document.setdefault("kind", "einsum")) not in _KINDS:
        raise PlanError(f"the plan is of the kind {kind!r}, but this release reads {' and '.join(_KINDS)}")
    return document


def schedule_in(document: dict[str, Any]) -> Schedule:
    """The finite guards keep the answer right, so they are derived anew and not taken on trust."""
    with naming_faults():
        schedule = _einsum_in(document) if document["kind"] == "einsum" else _program_in(document)
        validate(schedule)
    stated = tuple([guard for guard in schedule.guards if guard.kind != "finite"])
    return replace(schedule, guards=stated + finite_guards(schedule))


def _einsum_in(document: dict[str, Any]) -> Schedule:
    stored: _OfEinsum = read(_OfEinsum, document)
    query = stored.query
    check_query(query)
    require(not query.distinct, "a plan with distinct indices is a program's")
    require(len(stored.operands) == len(query.inputs), "it needs one type for each operand")
    require(stored.semiring in SEMIRINGS, f"the semiring {stored.semiring!r} is unknown")
    for dtype in (stored.dtype, *(operand.dtype for operand in stored.operands)):
        check_type(dtype)
    operands = [
        Signature(query.shape(x), o.dtype, o.sparse) for x, o in zip(query.inputs, stored.operands, strict=True)
    ]
    program = of_query(query, operands, np.dtype(stored.dtype), SEMIRINGS[stored.semiring], stored.dtype_is_fixed)
    require(bool(stored.steps), "it has no steps")
    last, (sparse,) = stored.steps[-1], program.returns_sparse(stored.output)
    require(sorted(last.output) == sorted(query.output), "its last step must produce the output")
    steps = [replace(step, dtype=stored.dtype, semiring=stored.semiring, gives="part") for step in stored.steps]
    steps[-1] = replace(steps[-1], gives="sparse" if sparse else "dense")
    result = Result(len(operands) + len(steps) - 1, tuple(map(last.output.index, query.output)), sparse)
    return _schedule(replace(stored, steps=tuple(steps)), program, query.sizes, query.labels, (result,))


def _program_in(document: dict[str, Any]) -> Schedule:
    stored: _OfProgram = read(_OfProgram, document)
    check_program(stored.program)
    require(stored.program.query is None, "a program has no query")
    return _schedule(stored, stored.program, stored.sizes, stored.labels, stored.results)


def _schedule(
    stored: _Common, program: Program, sizes: tuple[int, ...], labels: tuple[str, ...], results: tuple[Result, ...]
) -> Schedule:
    grids: dict[tuple[int, ...], list[_Slicing]] = {}
    for slicing in stored.slicings:
        grids.setdefault(slicing.steps, []).append(slicing)
    partitions = [
        Partition(steps, tuple([Cut(s.index, s.parts) for s in own]), own[0].bytes) for steps, own in grids.items()
    ]
    common = {field.name: getattr(stored, field.name) for field in fields(_Common) if field.name != "slicings"}
    return Schedule(program, program.signatures, sizes, labels, results=results, partitions=tuple(partitions), **common)


@contextmanager
def naming_faults() -> Iterator[None]:
    """A type that is unknown or does not fit is here the plan's fault."""
    try:
        yield
    except DTypeError as error:
        raise PlanError(f"the plan is invalid: {error}") from None


def read(kind: Any, document: dict[str, Any]) -> Any:
    """Checks the types of the fields, and nothing more."""
    from pydantic import ValidationError

    try:
        return _reader(kind).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise PlanError(f"the plan is invalid at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@cache
def _reader(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
