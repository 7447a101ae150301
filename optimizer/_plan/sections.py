"""Some of a plan's steps as a plan of their own, which is what a cluster's worker or a block of a file is given."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from optimizer._logical.program import Signature
from optimizer._logical.query import Indices
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.guards import Identities, finite_guards, repeats
from optimizer._plan.schedule import Access, Cut, Guard, Partition, Result, Schedule, Step

# A dense tensor of up to this many bytes is simply made whole, and handed to the stages that read it.
_SLIGHT_BYTES = 1 << 20


class Stage(NamedTuple):
    """Steps that can run block by block to make the last one's output. Stages may repeat each other's steps."""

    steps: tuple[int, ...]
    indices: frozenset[int]  # those that can be cut


class Source(NamedTuple):
    """An operand of a section."""

    tensor: int
    axes: Indices


class Section(NamedTuple):
    schedule: Schedule
    sources: tuple[Source, ...]
    numbers: tuple[int, ...]  # that its steps have in the whole plan


def stages(schedule: Schedule, large_bytes: float = _SLIGHT_BYTES, apart: Collection[int] = ()) -> list[Stage]:
    """In an order in which they can run. An einsum is one stage, and every index of a result can be cut,
    unless a transform makes it. The steps `apart` each end a stage of their own.
    """
    flow = Dataflow(schedule)
    found: dict[int, Stage] = {}
    wanted = set(flow.results)
    for last in reversed(range(len(schedule.steps))):
        if last in wanted:
            found[last] = stage = _grown(flow, last, large_bytes, apart)
            wanted.update(flow.needs(stage.steps), flow.checked[last])
    return list(found.values())[::-1]


def handing_on(schedule: Schedule, number: int) -> Schedule | None:
    """The plan in which this step's output is a tensor in its own right. None if that could change the result."""
    flow, step = Dataflow(schedule), schedule.steps[number]
    if any([number in partition.steps for partition in schedule.partitions]) or step.how:
        return None
    if step.gives != "part":
        return schedule
    last = number
    while schedule.steps[last].gives == "part":
        (last,) = flow.readers[last]
    # Zeros that are no entries would be taken for entries of a sparse result.
    hides_padding = flow.padded[number] and (bool(step.sparse_part) or schedule.steps[last].gives == "sparse")
    if hides_padding or schedule.strict or step.dtype == "float16" or (step.sparse_part and step.levels.tail):
        return None
    handed = replace(step, gives="sparse" if step.sparse_part else "dense")
    return replace(schedule, steps=(*schedule.steps[:number], handed, *schedule.steps[number + 1 :]))


def _grown(flow: Dataflow, last: int, large_bytes: float, apart: Collection[int]) -> Stage:
    """A large input is made inside the stage if one of its indices can then be cut, and a small one if all can."""

    def cuttable(inside: Collection[int], indices: Collection[int]) -> frozenset[int]:
        return frozenset([index for index in indices if flow.can_cut(inside, index, [last])])

    inside = set(flow.einsum_of(last))
    indices = frozenset([index for number in inside for index in flow.steps[number].loops])
    indices = cuttable(inside, indices) if flow.steps[last].how else indices
    essential = indices.intersection(flow.steps[last].output if last in flow.results else ())
    for number in reversed(range(last)):
        step = flow.steps[number]
        if number in inside or inside.isdisjoint(flow.readers[number]) or number in flow.results or number in apart:
            continue
        more = flow.einsum_of(number)
        left = cuttable(inside.union(more), indices.union(*(flow.steps[n].loops for n in more)))
        if step.gives == "sparse" or step.estimate.bytes > large_bytes:
            gains = not left.isdisjoint(step.output)
        else:
            gains = bool(indices) and indices <= left.intersection(step.output)
        if gains and left.issuperset(essential):
            inside, indices = inside.union(more), left
    return Stage(tuple(sorted(inside)), indices)


def section(schedule: Schedule, numbers: Sequence[int], result: Result, cut: Collection[int]) -> Section:
    """The steps that repeat others are left out, so the plan's guards must hold. `result` is the last step's."""
    first, identities = len(schedule.operands), Identities(schedule.guards)
    repeated = repeats(schedule, numbers[:-1], cut)
    kept = [number for number in numbers if number not in repeated]

    def source_of(access: Access) -> Source:
        """Reads of one tensor are one operand if the same of its axes are cut."""
        return Source(identities.tensor(access), tuple([index if index in cut else -1 for index in access.axes]))

    outside = [a for number in kept for a in schedule.steps[number].inputs if a.tensor - first not in numbers]
    reads = {source_of(access): access for access in outside}
    places = {source: place for place, source in enumerate(reads)}
    tensors = {first + number: place for place, number in enumerate(kept, len(reads))}
    tensors |= {first + number: tensors[first + earlier] for number, earlier in repeated.items()}

    def moved(step: Step) -> Step:
        inputs = [
            replace(a, tensor=tensors[a.tensor] if a.tensor in tensors else places[source_of(a)]) for a in step.inputs
        ]
        return replace(step, inputs=tuple(inputs), check=step.check and replace(step.check, tensors=()))

    steps = [moved(schedule.steps[number]) for number in kept]
    if not set(cut) <= set(steps[-1].output):
        steps[-1] = replace(steps[-1], check=None)  # its output is only a term of the whole
    made = replace(
        schedule,
        program=None,
        operands=tuple([_signature(schedule, access) for access in reads.values()]),
        steps=tuple(steps),
        results=(replace(result, tensor=tensors[result.tensor]),),
        partitions=(),
        rejected=(),
    )
    symmetric = [n for n, source in enumerate(reads) if source.tensor in identities.symmetric and max(source.axes) < 0]
    # Where an einsum is in several sections, a tensor may meet the padding of another.
    exposed = {
        identities.first_of.get(x, x) for guard in schedule.guards if guard.kind == "finite" for x in guard.tensors
    }
    finite = {n for n, source in enumerate(reads) if source.tensor in exposed}
    finite.update(*[guard.tensors for guard in finite_guards(made)])
    made = replace(
        made,
        guards=(
            *[Guard("symmetric", (place,)) for place in symmetric],
            *[Guard("finite", tuple(sorted(finite)))] * bool(finite),
        ),
        partitions=_partitions_of(made, schedule.partitions, {number: place for place, number in enumerate(kept)}),
    )
    return Section(made, tuple([Source(source.tensor, access.axes) for source, access in reads.items()]), tuple(kept))


def _signature(schedule: Schedule, access: Access) -> Signature:
    step = schedule.producer(access.tensor)
    if step is None:
        return schedule.operands[access.tensor]
    return Signature(schedule.shape(step.output), step.dtype, step.gives == "sparse")


def _partitions_of(
    made: Schedule, partitions: Sequence[Partition], numbers: Mapping[int, int]
) -> tuple[Partition, ...]:
    flow, found = Dataflow(made), []
    for partition in partitions:
        steps = tuple([numbers[number] for number in partition.steps if number in numbers])
        if steps and all(flow.can_cut(steps, cut.along) for cut in partition.cuts):
            found.append(replace(partition, steps=steps))
    return tuple(found)


def on_block(part: Section, box: Mapping[int, tuple[int, int]]) -> Schedule:
    """The same steps for operands narrowed to these ranges. The estimates assume that entries are spread evenly."""
    schedule, whole = part.schedule, part.schedule.sizes
    sizes = tuple(box[index][1] - box[index][0] if index in box else size for index, size in enumerate(whole))

    def share(indices: Indices) -> float:
        return math.prod([sizes[index] / whole[index] for index in indices if sizes[index] != whole[index]])

    def scaled(step: Step) -> Step:
        estimate, kept, work = step.estimate, share(step.output), share(step.loops)
        figures = {name: getattr(estimate, name) * kept for name in ("nnz", "stored", "bytes")}
        figures |= {name: getattr(estimate, name) * work for name in ("flops", "seconds")}
        # `reference_seconds` stays whole, since a kernel that is compiled for one block serves them all.
        return replace(step, estimate=replace(estimate, **figures))

    steps = tuple(map(scaled, schedule.steps))
    return replace(
        schedule,
        operands=tuple(
            replace(operand, shape=tuple([sizes[index] for index in source.axes]))
            for operand, source in zip(schedule.operands, part.sources, strict=True)
        ),
        sizes=sizes,
        steps=steps,
        partitions=tuple(
            replace(partition, cuts=tuple([Cut(x, math.ceil(parts * share((x,)))) for x, parts in partition.cuts]))
            for partition in schedule.partitions
        ),
        seconds=sum(step.estimate.seconds for step in steps),
    )


def whole_output(schedule: Schedule, number: int) -> Result:
    """A step's output as a section's result, for the later stages to read."""
    step = schedule.steps[number]
    return Result(len(schedule.operands) + number, tuple(range(len(step.output))), step.gives == "sparse")
