"""The `Plan` of a program."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.options import Options, check_run_options
from optimizer._api.plan import Plan, PlanStep
from optimizer._api.profile import Profile
from optimizer._api.tensor import as_operands
from optimizer._errors import DTypeError, PlanError, ShapeError
from optimizer._machine import format_bytes
from optimizer._plan import serialize
from optimizer._plan.explain import format_count, format_seconds
from optimizer._programs.checking import check
from optimizer._programs.costs import Cost, cells
from optimizer._programs.delivery import Destination
from optimizer._programs.design import Design
from optimizer._programs.lazy import fitted
from optimizer._programs.listing import nodes_of, outputs_of
from optimizer._programs.narration import Narrator, Told
from optimizer._programs.prepared import Log, Prepared, prepare, signatures_of
from optimizer._programs.profile import profile_of
from optimizer._programs.program import Program, from_text
from optimizer._programs.running import Runner
from optimizer._programs.text import is_program


class ProgramPlan(Plan, kind="program"):
    """`_arrays` are those of the lazy arrays that it was made from, on which it runs if it is given no operands."""

    __slots__ = ("_arrays", "_design", "_outputs", "_prepared", "_stages")

    def __init__(self, _design: Design, _options: Options | None = None, _arrays: Sequence[Any] = ()) -> None:
        self._design = _design
        self._options = _options or Options(scheduler=_design.scheduler, output=_design.output)
        self._arrays = _arrays
        nodes = nodes_of(_design.chosen)
        self._outputs = outputs_of(_design.chosen, nodes)
        self._stages = dict(zip(nodes, _design.stages, strict=True))
        estimates = {node: Cost(stage.nnz, stage.flops, stage.seconds) for node, stage in self._stages.items()}
        schedules = {node: stage.schedule for node, stage in self._stages.items() if stage.schedule}
        self._prepared = Prepared(_design.program, Runner(self._outputs, estimates, schedules))

    @property
    def steps(self) -> tuple[PlanStep, ...]:
        return tuple(told.step for told in self._told(Narrator(self._design.program, self._outputs)))

    @property
    def path(self) -> list[tuple[int, ...]]:
        computed = [stage.schedule for node, stage in self._stages.items() if node.args]
        if len(computed) != 1 or computed[0] is None:
            raise PlanError("only a plan of one contraction has a path; a program's order is in its steps")
        return computed[0].path

    @property
    def flops(self) -> float:
        return sum(stage.flops for stage in self._design.stages)

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self._design.stages)

    @property
    def peak_bytes(self) -> float:
        return self._design.peak_bytes

    @property
    def output_nnz(self) -> float:
        return sum(cells(n.shape) if n.kind == "filled" else self._stages[n].nnz for n, _ in self._outputs)

    @property
    def output_nnz_bound(self) -> float:
        return sum(cells(n.shape) if n.kind == "filled" else self._stages[n].nnz_bound for n, _ in self._outputs)

    def explain(self, *, loops: bool = False, timings: bool = True) -> str:
        narrator = Narrator(self._design.program, self._outputs, timings, loops)
        totals = [f"{format_count(self.flops)} flops", f"peak {format_bytes(self.peak_bytes)}"]
        return (
            f"{self._title()}  ({self._design.scheduler} scheduler)\n"
            f"predicted: {', '.join(totals + [format_seconds(self.seconds)] * timings)}\n\n"
            + narrator.text(self._told(narrator))
        )

    def computes(self, subscripts: str, *operands: Any) -> bool:
        program = self._design.program
        shapes = [np.shape(operand) for operand in operands]
        if not is_program(subscripts) or shapes != [signature.shape for signature in program.signatures]:
            return False
        return from_text(subscripts, program.signatures, self._as_written()).listing == program.listing

    def to_json(self) -> str:
        # These follow from the rest, and are there for readers who only want the totals.
        headline = {
            "kind": "program",
            "einsum": self._design.program.text or self._title(),
            "semiring": self._design.program.semiring,
            "flops": self.flops,
            "seconds": self.seconds,
            "output_nnz": self.output_nnz,
            "output_nnz_bound": self.output_nnz_bound,
        }
        return serialize.write(headline, self._design)

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Plan:
        design = serialize.read(Design, {name: document[name] for name in Design._fields if name in document})
        check(design)
        return cls(design)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        return self._run(operands, options, None)[0]

    def analyze(self, *operands: Any, **options: Any) -> Profile:
        log = Log()
        return profile_of(*self._run(operands, options, log), log)

    def _run(self, arrays: Sequence[Any], given: dict[str, Any], log: Log | None) -> tuple[Any, Program]:
        check_run_options(given)
        destination = Destination(given.pop("out", None))
        options = self._options._replace(**given)
        program, prepared, started = self._design.program, self._prepared, perf_counter()
        if program.text is None and len(arrays) == len(program.signatures):
            arrays = [fitted(array, planned.shape) for array, planned in zip(arrays, program.signatures, strict=True)]
        operands = as_operands(arrays or self._arrays, options.settings().limit)
        if log:
            log.phases["conversion"] += perf_counter() - started
        signatures = signatures_of(operands)
        if signatures != program.signatures:
            self._check_shapes([signature.shape for signature in signatures])
            if program.text is None:
                raise DTypeError(
                    "a plan of lazy arrays needs operands of the planned types, sparse where they were; "
                    "plan the expression again for these"
                )
            program = from_text(program.text, signatures, self._as_written())
            prepared = prepare(program, operands, options, log)
            if log:
                log.notes.append("the operands' types are not those planned for, so the program was planned again")
        destination.check(program)
        return destination.deliver(prepared.run(operands, options, log)), program

    def _check_shapes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        program = self._design.program
        if len(shapes) != len(program.operands):
            raise ShapeError(f"the plan takes {len(program.operands)} operands, but {len(shapes)} were given")
        for name, shape, planned in zip(program.operands, shapes, program.signatures, strict=True):
            if shape != planned.shape:
                raise ShapeError(f"operand {name} has the shape {shape}, but the plan is for {planned.shape}")

    def _as_written(self) -> Options:
        program = self._design.program
        casting = "unsafe" if self._options.dtype is None else self._options.casting
        return Options(dtype=program.dtype, casting=casting, semiring=program.semiring)

    def _told(self, narrator: Narrator) -> list[Told]:
        told = []
        for node, stage in self._stages.items():
            if stage.schedule is not None:
                told += narrator.contraction(node, stage.schedule)
            elif node.args:
                told.append(narrator.cellwise(node, Cost(stage.nnz, stage.flops, stage.seconds), stage.nnz_bound))
        return told

    def _title(self) -> str:
        program = self._design.program
        if program.text is None:
            return f"{', '.join(program.results)} from {', '.join(program.operands) or 'numbers'}"
        statements = [line.partition("#")[0].strip() for line in program.text.splitlines()]
        return "; ".join(filter(None, statements))

    def _repr_svg_(self) -> None:
        """Steps that share tensors form no tree to draw, so a notebook shows the text."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProgramPlan) and self._design == other._design

    def __hash__(self) -> int:
        return hash(self._design)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramPlan, (self._design, self._options)

    def __repr__(self) -> str:
        return f"<Plan for {self._title()}: {len(self.steps)} step(s), {self.flops:.3g} flops>"
