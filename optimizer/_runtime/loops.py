"""The generated loops of a plan's steps, as they would be for operands in the planned formats."""

from optimizer._codegen.listing import listing
from optimizer._codegen.lowering import lower
from optimizer._codegen.spec import Form, specify
from optimizer._formats.levels import sparse_depth
from optimizer._plan.explain import tensor_name
from optimizer._plan.powers import predicted_powers
from optimizer._plan.schedule import Schedule
from optimizer._runtime.task import Arithmetic

_TYPICAL_ENTRIES = 1 << 20


def loops_of(schedule: Schedule, number: int, arithmetic: Arithmetic) -> list[str]:
    step, query = schedule.steps[number], schedule.query
    power = next((steps for steps in predicted_powers(schedule) if number in steps), (number,))
    if step.kernel != "loops" or not step.loops or number != power[0]:
        return []
    forms = []
    for access in step.inputs:
        depth = sparse_depth(access.levels)
        levels = tuple(None if level == "d" else ("int32", "int32") for level in access.levels[:depth])
        forms.append(Form(levels, depth < len(access.levels), True, False))
    spec, sources = specify(step, forms, range(len(forms)), query.sizes, _TYPICAL_ENTRIES, arithmetic)
    if len(power) > 1:
        spec = spec.raised(len(power) - 1, tuple(map(step.loops.index, schedule.steps[power[-1]].output)), False)
    names = {f"x{depth}": query.labels[index] for depth, index in enumerate(step.loops)}
    names |= {f"a{factor}": tensor_name(schedule, step.inputs[source].tensor) for factor, source in enumerate(sources)}
    return listing(lower(spec).function, names)
