"""The generated loops of a plan's steps, as they would be for operands in the planned formats."""

from optimizer._codegen.listing import listing
from optimizer._codegen.lowering import lower
from optimizer._codegen.spec import Form, Inputs, in_tiles, specify, with_readers
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.explain import Explanation
from optimizer._plan.expression import is_compilable
from optimizer._plan.guards import Identities
from optimizer._plan.orbits import halved_inputs, mirror_in, orbits_in
from optimizer._plan.schedule import Access, Schedule
from optimizer._plan.temporaries import fused_readers, fusion_of, is_pairwise

_TYPICAL_ENTRIES = 1 << 20


def loops_of(schedule: Schedule) -> list[list[str]]:
    """For each step. One that has no kernel of its own has no lines."""
    flow, tensors = Dataflow(schedule), Explanation(schedule).names
    fusions = [fusion for partition in schedule.partitions if (fusion := fusion_of(schedule, flow, partition.steps))]
    found: list[list[str]] = []
    identify = Identities(schedule.guards).identify
    for number, step in enumerate(schedule.steps):
        fusion = next((each for each in fusions if number in each.copies + each.readers + each.entrances), None)
        if (
            (step.kernel != "loops" and not fusion)
            or not step.loops
            or not is_compilable(step.expression)
            or (fusion and number != fusion.copies[0])
        ):
            found.append([])
            continue
        forms, places = [_form(access, schedule) for access in step.inputs], list(range(len(step.inputs)))
        for orbit in step.orbits if step.orbits == orbits_in(step, identify) else ():
            for place in (halved := halved_inputs(step, orbit, identify)):
                forms[place], places[place] = forms[place]._replace(short=True), halved[0]
        spec, sources = specify(step, Inputs(forms, places, places, False, _TYPICAL_ENTRIES), schedule.sizes)
        accesses = [step.inputs[source] for source in sources]
        if fusion:
            readers = fused_readers(schedule, fusion)
            copies = {flow.first + copy for copy in fusion.copies}
            others = [access for reader in readers for access in reader.inputs if access.tensor not in copies]
            spec = with_readers(
                spec, readers, copies, [_form(x, schedule) for x in others], schedule.sizes, fusion.mirrored
            )
            accesses += others
        elif is_pairwise(step, schedule.sizes):
            spec = in_tiles(spec)
        elif step.mirror and step.mirror == mirror_in(step, identify):
            spec = spec._replace(mirrored=tuple(map(step.loops.index, step.mirror)))
        names = {f"x{depth}": schedule.labels[index] for depth, index in enumerate(step.loops)}
        names |= {f"a{factor}": tensors[access.tensor] for factor, access in enumerate(accesses)}
        found.append(listing(lower(spec).function, names))
    return found


def _form(access: Access, schedule: Schedule) -> Form:
    levels, made = access.levels, schedule.producer(access.tensor)
    types = tuple([("int32", "int32") if levels.is_compressed(level) else None for level in range(levels.depth)])
    return Form(types, levels.tail > 0, True, False, counts_up=bool(made and made.how and made.how.name == "arange"))
