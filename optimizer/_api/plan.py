"""`Plan` and `plan`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optimizer._api.bound_plan import BoundPlan
from optimizer._api.options import Options, parse_options
from optimizer._api.profile import Profile, profile_of
from optimizer._api.sources import Source, source_of
from optimizer._api.stored import schedule_from
from optimizer._api.tensor import summaries_of
from optimizer._errors import PlanError, SubscriptError
from optimizer._formats.levels import describe
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.programs import from_text
from optimizer._frontend.subscripts import Subscripts, build_query, parse, with_distinct
from optimizer._frontend.syntax import is_program
from optimizer._logical.program import Program, of_query
from optimizer._logical.semirings import SEMIRINGS
from optimizer._plan.drawing import svg
from optimizer._plan.explain import Explanation
from optimizer._plan.request import Holding
from optimizer._plan.schedule import Schedule, Step
from optimizer._plan.serialize import to_json
from optimizer._plan.totals import output_nnz, path_of
from optimizer._planner.planner import PLANNER
from optimizer._runtime.limits import refusal
from optimizer._runtime.loops import loops_of
from optimizer._runtime.task import Recorder
from optimizer._tensors.summaries import zero_of


@dataclass(frozen=True, slots=True)
class PlanStep:
    """One step of a plan. Indices are given by their labels, and `inputs` counts operands first, then steps."""

    formula: str
    inputs: tuple[int, ...]
    loops: tuple[str, ...]
    output: tuple[str, ...]
    format: str
    kernel: str
    nnz: float
    nnz_bound: float
    flops: float
    seconds: float


class Plan:
    """A frozen choice of steps, loop orders and formats. Get one from `optimizer.plan` or `Plan.from_json`."""

    __slots__ = ("_arrays", "_bound", "_options", "_schedule")

    def __init__(self, _schedule: Schedule, _options: Options | None = None, _arrays: Sequence[Any] = ()) -> None:
        self._schedule = _schedule
        self._options = _options or Options()
        self._arrays = _arrays  # of the lazy arrays that it was made from
        self._bound = BoundPlan(_schedule, self._options)

    @property
    def _program(self) -> Program:
        return self._bound.program

    @property
    def steps(self) -> tuple[PlanStep, ...]:
        """In the order in which they run, each with its estimates."""
        schedule = self._schedule
        label, words = schedule.labels.__getitem__, Explanation(schedule)
        return tuple(
            PlanStep(
                formula=words.formula(number),
                inputs=tuple(access.tensor for access in step.inputs),
                loops=tuple(map(label, step.loops)),
                output=tuple(map(label, step.output)),
                format=describe(step.levels),
                kernel=_kernel(step),
                nnz=step.estimate.nnz,
                nnz_bound=step.estimate.nnz_bound,
                flops=step.estimate.flops,
                seconds=step.estimate.seconds,
            )
            for number, step in enumerate(schedule.steps)
        )

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order in opt_einsum's form. NumPy takes `["einsum_path", *plan.path]`."""
        if (path := path_of(self._schedule)) is None:
            raise PlanError("only a plan of one contraction has a path; a program's order is in its steps")
        return path

    @property
    def flops(self) -> float:
        """The estimated multiplies and adds, so a multiply-add is two."""
        return self._schedule.flops

    @property
    def seconds(self) -> float:
        """Predicted for a repeated call: compilation is left out, and so are the conversions that a `Tensor` keeps."""
        return self._schedule.seconds

    @property
    def peak_bytes(self) -> float:
        """The most memory that a run is predicted to hold beside its operands."""
        return self._schedule.peak_bytes

    @property
    def output_nnz(self) -> float:
        """The result's estimated nonzeros."""
        return output_nnz(self._schedule)

    @property
    def output_nnz_bound(self) -> float:
        """Never below the result's nonzeros, for operands with the statistics that were planned for."""
        return output_nnz(self._schedule, bound=True)

    def explain(self, *, loops: bool = False, timings: bool = True) -> str:
        """The plan as text. `loops` adds each step's generated code."""
        notes = [[f"| {line}" for line in lines] for lines in loops_of(self._schedule)] if loops else []
        return Explanation(self._schedule).text(timings, notes)

    def computes(self, subscripts: str, *operands: Any, distinct: Any = False) -> bool:
        """Whether this is a plan for that einsum or program on operands of those shapes, whatever their names."""
        program, shapes = self._program, [np.shape(operand) for operand in operands]
        if is_program(subscripts):
            if distinct or program.query or program.origin or shapes != [x.shape for x in program.signatures]:
                return False
            meaning = Meaning(program.dtype, "unsafe", program.semiring)
            return from_text(subscripts, program.signatures, meaning).listing == program.listing
        try:
            query = build_query(with_distinct(parse(subscripts), distinct), shapes)
        except SubscriptError:
            return False
        if query != program.origin:
            return query == program.query
        dtype = program.result_types()[0][1]
        return of_query(query, program.signatures, dtype, SEMIRINGS[program.semiring]).listing == program.listing

    def to_json(self) -> str:
        """Versioned JSON, which `Plan.from_json` reads in this and every later release."""
        return to_json(self._schedule)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        """Every part of the plan is checked, so the text need not be trusted."""
        return cls(schedule_from(text))

    def __call__(self, *operands: Any, **options: Any) -> Any:
        """Run on operands of the planned shapes, by position or by name. One of lazy arrays needs none.

        `backend`, `threads`, `cache`, `memory_limit_bytes`, `progress` and `client` may be given anew, and `out` may
        be a path or a client.
        """
        return self._bound.run(operands or self._arrays, options, None)

    def analyze(self, *operands: Any, **options: Any) -> Profile:
        """Run and measure. The phases cover this call alone, so not the making of the plan."""
        recorder = Recorder()
        return profile_of(self._bound.run(operands or self._arrays, options, recorder), recorder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._schedule == other._schedule

    def __hash__(self) -> int:
        return hash(self._schedule)

    def __reduce__(self) -> tuple[Any, ...]:
        """As its JSON, which later releases read, whatever becomes of the classes behind it."""
        return Plan.from_json, (self.to_json(),), self._options._asdict()

    def __setstate__(self, options: dict[str, Any]) -> None:
        Plan.__init__(self, self._schedule, Options(**options))

    def _repr_svg_(self) -> str | None:
        """A program's steps share tensors and form no tree to draw, so a notebook shows its text."""
        return svg(self._schedule) if self._program.query else None

    def __str__(self) -> str:
        return self.explain()

    def __repr__(self) -> str:
        title = Explanation(self._schedule).title()
        return f"<Plan for {title}: {len(self._schedule.steps)} step(s), {self.flops:.3g} flops>"


def _kernel(step: Step) -> str:
    return step.kernel if not step.expression else "pointwise" if len(step.output) == len(step.loops) else "fold"


def plan(subscripts: Any, /, *operands: Any, **options: Any) -> Plan:
    """Plan an einsum or a program from tensors, `TensorStats` or a mix. The options are those of `einsum`.

    A lazy array, or a list of them, may stand in place of the subscripts and the operands.
    """
    source = source_of(subscripts, operands, options, lift_numbers=False)
    return plan_of(source, parse_options("plan", options))


def plan_of(source: Source, options: Options) -> Plan:
    """One that is predicted to break the memory limit is refused."""
    settings = options.settings()
    source = source.aligned(settings.limit)
    if source.alignment:
        options = options._replace(output=source.alignment.output_for(options.output))
    is_einsum = isinstance(source.written, Subscripts) and not source.written.distinct
    summaries = summaries_of(source.arrays, source.titles, zero_of(options.semiring) if is_einsum else 0)
    program = source.program([summary.signature for summary in summaries], options.meaning, None)
    request = options.request(settings, program)._replace(lasting=True)
    if settings.limit is None:
        schedule = PLANNER.plan(program, summaries, request, settings.cache, exact=True)
    else:
        holdings = [Holding(summary.stored) for summary in summaries]
        schedule = PLANNER.plan_within(
            program, summaries, request, holdings, settings.limit, settings.cache, exact=True
        )
        if schedule.peak_bytes > settings.limit:
            raise refusal(schedule, settings.limit, PLANNER.result_bytes(schedule))
    if source.alignment:
        schedule = replace(schedule, relabellings=source.alignment.relabellings)
    return Plan(schedule, options, source.arrays if source.written is None else ())
