"""Reading the plans of format version 1.

An einsum's has the same fields as now, but no guards: it marked a step that repeats another by pricing it at nothing.
A program's had a separate plan for each contraction, and rewrites without checks. It is planned again from the
statistics that it records, and keeps its plan for each contraction that remains.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizer._formats.levels import dense_levels, sparse_levels
from optimizer._logical.checking import check_listing, check_program, check_type, require
from optimizer._logical.listing import Listing, Record, Reference, flatten, outputs_of
from optimizer._logical.nodes import Kind
from optimizer._logical.operators import AGGREGATES, CAST, MASK, UFUNCS, product_in, sum_in
from optimizer._logical.program import Program, Signature
from optimizer._logical.query import cells
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.guards import guarded
from optimizer._plan.schedule import Output, Schedule
from optimizer._plan.serialize import naming_faults, read, schedule_in
from optimizer._plan.temporaries import with_fusions
from optimizer._stats.summary import Summary


class _Record(NamedTuple):
    op: Literal["input", "constant", "map", "mask", "fold", "contract", "fill"]
    name: str
    args: tuple[Reference, ...]
    sizes: tuple[int, ...]
    ndim: int
    dtype: str
    kind: Kind
    operand: int | None = None
    value: str | None = None
    guarded: bool = False


class _Listing(NamedTuple):
    records: tuple[_Record, ...]
    outputs: tuple[Reference, ...]


class _Program(NamedTuple):
    listing: _Listing
    operands: tuple[str, ...]
    signatures: tuple[Signature, ...]
    results: tuple[str, ...]
    sparse_results: tuple[bool, ...]
    several: bool
    text: str | None = None
    semiring: str = "plus_times"
    dtype: str | None = None


class _Stage(NamedTuple):
    nnz: float
    nnz_bound: float
    flops: float
    seconds: float
    schedule: dict[str, Any] | None = None


class _Design(NamedTuple):
    program: _Program
    chosen: _Listing
    stages: tuple[_Stage, ...]
    scheduler: Literal["cost", "greedy", "default"]
    output: Output


class OldProgram(NamedTuple):
    program: Program
    summaries: list[Summary]
    scheduler: str
    output: Output
    contractions: list[Schedule]


def einsum_in(document: dict[str, Any]) -> Schedule:
    """The guards are a guess, which does no harm: where one fails, the plan runs without it."""
    schedule = schedule_in(document | {"kind": "einsum"})
    if all(step.estimate.seconds for step in schedule.steps):
        return schedule
    alike = defaultdict(list)
    for number, operand in enumerate(schedule.operands):
        alike[operand].append(number)
    square = [found[0] for o, found in alike.items() if o.sparse and len(o.shape) == 2 and o.shape[0] == o.shape[1]]
    schedule = guarded(schedule, list(alike.values()), square)
    return with_fusions(schedule, Dataflow(schedule), list(alike.values()), square)


def program_in(document: dict[str, Any]) -> OldProgram:
    design: _Design = read(_Design, {name: document[name] for name in _Design._fields if name in document})
    with naming_faults():
        fields: dict[str, Any] = design.program._asdict() | {"listing": _listing(design.program.listing)}
        program = Program(**fields)
        check_program(program)
        chosen = _listing(design.chosen)
        check_listing(chosen, program.signatures)
    require(chosen.result_types() == program.result_types(), "a result has the wrong shape or type")
    require(len(design.stages) == len(design.chosen.records), "it needs one stage for each record")
    require(all(0 <= stage.nnz <= 1e300 for stage in design.stages), "its estimates must be finite and not negative")
    counts = {r.operand: stage.nnz for r, stage in zip(design.chosen.records, design.stages, strict=True)}
    return OldProgram(
        replace(program, listing=flatten(outputs_of(program.listing))),
        [_summary(signature, counts.get(number, 0)) for number, signature in enumerate(program.signatures)],
        design.scheduler,
        design.output,
        [schedule_in(stage.schedule | {"kind": "einsum"}) for stage in design.stages if stage.schedule],
    )


def _summary(signature: Signature, count: float) -> Summary:
    shape, sparse = signature.shape, signature.sparse and bool(signature.shape)
    nnz = int(min(count, cells(shape)) if sparse else cells(shape))
    levels = sparse_levels(shape[0], len(shape), nnz) if sparse else dense_levels(len(shape))
    return Summary(shape, nnz, np.dtype(signature.dtype), tuple(range(len(shape))), levels)


def _listing(old: _Listing) -> Listing:
    records: list[Record] = []
    numbers: dict[int, int] = {}

    def moved(references: tuple[Reference, ...]) -> tuple[Reference, ...]:
        require(all(number in numbers for number, _ in references), "a record that is read is not available")
        return tuple([Reference(numbers[number], axes) for number, axes in references])

    for number, record in enumerate(old.records):
        check_type(record.dtype, record.sizes)
        records += _records(record, moved(record.args), records)
        numbers[number] = len(records) - 1
    return Listing(tuple(records), moved(old.outputs))


def _records(old: _Record, args: tuple[Reference, ...], earlier: list[Record]) -> list[Record]:
    """The last of them stands for the old one."""
    new = Record("map", old.name, args, old.sizes, old.ndim, old.dtype, old.kind, old.operand, old.value)
    inner = new._replace(ndim=len(old.sizes), value=None)
    under = Reference(len(earlier), tuple(range(len(old.sizes))))
    names: dict[str, Container[str]] = {
        "contract": SEMIRINGS,
        "fold": AGGREGATES,
        "map": {CAST.name, *UFUNCS},
        "mask": {CAST.name, *UFUNCS},
    }
    require(old.name in names.get(old.op, ("",)), f"a record of {old.op} cannot have the name {old.name!r}")
    require((old.operand is not None) == (old.op == "input"), "each input, and nothing else, has an operand")
    match old.op:
        case "input" | "constant":
            return [new._replace(form="input", op=CAST.name)]
        case "fold" | "fill":
            return [new._replace(form="aggregate", op=AGGREGATES[old.name or "max"].name)]
        case "mask":
            return [inner._replace(args=args[1:], kind="dense"), new._replace(op=MASK.name, args=(*args[:1], under))]
        case "contract":
            semiring = SEMIRINGS[old.name]
            zero = str(semiring.zero) if semiring.zero else None
            factors = [earlier[number] for number, _ in args]
            product = inner._replace(op=product_in(semiring).name, kind="dense")
            if any(
                factor.kind == "sparse" or (factor.kind == "filled" and zero and factor.value == zero)
                for factor in factors
            ):
                product = product._replace(kind="filled" if zero else "sparse", value=zero)
            return [product, new._replace(form="aggregate", op=sum_in(semiring).name, args=(under,))]
    return [new]
