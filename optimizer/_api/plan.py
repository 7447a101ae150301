"""`Plan` and `plan`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optimizer._api.given import GivenPlan
from optimizer._api.options import Options, parse_options
from optimizer._api.planning import decide, described
from optimizer._api.profile import Profile, profile_of
from optimizer._api.tensor import summaries_of
from optimizer._api.trace import Trace
from optimizer._errors import PlanError, SubscriptError
from optimizer._formats.levels import describe
from optimizer._frontend.subscripts import parse, split_arguments
from optimizer._logical.query import build_query
from optimizer._plan import serialize
from optimizer._plan.drawing import svg
from optimizer._plan.explain import explain, formula
from optimizer._plan.schedule import Schedule
from optimizer._runtime.executable import Executable
from optimizer._runtime.loops import loops_of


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

    __slots__ = ("_given", "_options", "_schedule")

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """A layer above this one adds a kind of plan, which its JSON names."""
        if kind is not None:
            _KINDS[kind] = cls

    def __init__(self, _schedule: Schedule, _options: Options | None = None) -> None:
        self._schedule = _schedule
        self._options = _options or Options()
        self._given = GivenPlan(_schedule, self._options)

    @property
    def steps(self) -> tuple[PlanStep, ...]:
        """In the order in which they run, each with its estimates."""
        schedule = self._schedule
        label = schedule.query.labels.__getitem__
        return tuple(
            PlanStep(
                formula=formula(schedule, number),
                inputs=tuple(access.tensor for access in step.inputs),
                loops=tuple(map(label, step.loops)),
                output=tuple(map(label, step.output)),
                format=describe(step.levels),
                kernel=step.kernel,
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
        return self._schedule.path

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
        return self._schedule.steps[-1].estimate.nnz

    @property
    def output_nnz_bound(self) -> float:
        """Never below the result's nonzeros, for operands with the statistics that were planned for."""
        return self._schedule.steps[-1].estimate.nnz_bound

    def explain(self, *, loops: bool = False, timings: bool = True) -> str:
        """The plan as text. `loops` adds each step's generated code."""
        schedule = self._schedule
        notes = []
        if loops:
            arithmetic = Executable(schedule).arithmetic
            notes = [[f"| {line}" for line in loops_of(schedule, n, arithmetic)] for n in range(len(schedule.steps))]
        return explain(schedule, timings, notes)

    def computes(self, subscripts: str, *operands: Any) -> bool:
        """Whether this is a plan for that einsum on operands of those shapes, whatever its indices are called."""
        try:
            query = build_query(parse(subscripts), [np.shape(operand) for operand in operands])
        except SubscriptError:
            return False
        return query == self._schedule.query

    def to_json(self) -> str:
        """Versioned JSON, which `Plan.from_json` reads in this and every later release."""
        return serialize.to_json(self._schedule)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        """Every part of the plan is checked, so the text need not be trusted."""
        document = serialize.document_in(text)
        kind = document.get("kind", "einsum")
        if not isinstance(kind, str) or kind not in _KINDS:
            raise PlanError(f"the plan is of the kind {kind!r}, but this release reads {' and '.join(_KINDS)}")
        return _KINDS[kind]._from_document(document)

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> "Plan":
        return cls(serialize.schedule_in(document))

    def __call__(self, *operands: Any, **options: Any) -> Any:
        """Run on any operands of the planned shapes.

        `backend`, `threads`, `cache`, `memory_limit_bytes`, `progress` and `client` may be given anew, and `out` may
        be a path or a client.
        """
        return self._given.run(operands, options, None)

    def analyze(self, *operands: Any, **options: Any) -> Profile:
        """Run and measure. The phases cover this call alone, so not the making of the plan."""
        trace = Trace()
        return profile_of(self._given.run(operands, options, trace), trace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._schedule == other._schedule

    def __hash__(self) -> int:
        return hash(self._schedule)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self._schedule, self._options)

    def _repr_svg_(self) -> str | None:
        return svg(self._schedule)

    def __str__(self) -> str:
        return self.explain()

    def __repr__(self) -> str:
        return f"<Plan for {self._schedule.query}: {len(self._schedule.steps)} step(s), {self.flops:.3g} flops>"


_KINDS: dict[str, type[Plan]] = {"einsum": Plan}


def plan(subscripts: Any, /, *operands: Any, **options: Any) -> Plan:
    """Plan an einsum or a program from tensors, `TensorStats` or a mix. The options are those of `einsum`.

    A lazy array, or a list of them, may stand in place of the subscripts and the operands.
    """
    parsed, operands = split_arguments(subscripts, operands)
    chosen = parse_options("plan", options)
    summaries = summaries_of(operands)
    query = build_query(parsed, [summary.shape for summary in summaries])
    request = chosen.request([summary.dtype for summary in summaries])
    schedule = described(query, summaries, request, *decide(query, summaries, request, bool(chosen.cache)))
    return Plan(replace(schedule, dtype_is_fixed=chosen.dtype is not None), chosen)
