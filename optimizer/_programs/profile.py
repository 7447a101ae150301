"""What a program's run measured, in the form of an einsum's profile."""

from typing import Any

from optimizer._api.profile import Profile, StepProfile, actual_line, phases_line, step_profile
from optimizer._programs.narration import Narrator, Told
from optimizer._programs.prepared import Log
from optimizer._programs.program import Program
from optimizer._runtime.task import Measured, Tally


def profile_of(result: Any, program: Program, log: Log) -> Profile:
    assert log.runner is not None
    narrator = Narrator(program, log.runner.outputs)
    phases, notes, replanned = dict(log.phases), list(log.notes), bool(log.notes)
    measurements: list[tuple[Told, Measured | None]] = []
    sizes: dict[Any, int] = {}
    for node, trace, stored, nnz, seconds in log.ran:
        sizes[node] = stored
        if trace is None:
            phases["execution"] += seconds
            work = (
                stored if node.op != "fold" else sizes.get(node.args[0].node, round(log.runner.estimates[node].flops))
            )
            told = narrator.cellwise(node, log.runner.estimates[node], None)
            measurements.append((told, Measured("numpy", Tally(work, work), nnz, seconds)))
            continue
        for phase, spent in trace.phases.items():
            phases[phase] += spent
        notes += trace.notes
        replanned |= len(trace.stages) > 1
        for stage, (schedule, measured) in enumerate(trace.stages):
            steps = narrator.contraction(node, schedule, resumed=stage > 0)
            measurements += [(told, measured.get(number)) for number, told in enumerate(steps)]

    profiles: list[StepProfile] = [step_profile(told.step.formula, told.step, m) for told, m in measurements if m]
    shown = [Told(told.step, [*told.lines, actual_line(measured)]) for told, measured in measurements]
    text = "\n\n".join([narrator.text(shown), *(f"note: {note}" for note in notes), phases_line(phases)])
    return Profile(result, tuple(profiles), phases, replanned, tuple(notes), text)
