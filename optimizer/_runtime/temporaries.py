"""Running the steps of a fusion (see `_plan/temporaries.py`) as one kernel."""

from functools import partial
from time import perf_counter
from typing import Any

from optimizer._codegen.modules import has_compiler
from optimizer._codegen.spec import with_readers
from optimizer._plan.expression import cost_of
from optimizer._plan.temporaries import Fusion, fused_readers
from optimizer._runtime.blocks import read_whole
from optimizer._runtime.kernels.binding import bind
from optimizer._runtime.kernels.fused_launch import FusedLaunch
from optimizer._runtime.progress import Portion
from optimizer._runtime.steps import Steps, Tensors
from optimizer._runtime.task import Measured, Recorder, Settings, Tally
from optimizer._tensors.operand import Operand


def run_fused(steps: Steps, fusion: Fusion, tensors: Tensors, settings: Settings, recorder: Recorder | None) -> bool:
    """Puts the readers' outputs into `tensors`. False, with nothing done, if the steps have to run block by block."""
    if settings.backend == "reference" or not has_compiler():
        return False
    started, sizes = perf_counter(), steps.schedule.sizes
    product, readers = steps.runners[fusion.copies[0]], fused_readers(steps.schedule, fusion)
    copies, members = {steps.first + copy for copy in fusion.copies}, {*fusion.entrances, *fusion.readers}
    reads = list(product.reads)
    for number, entrance in zip(fusion.readers, fusion.entrances, strict=True):
        reads += [read for read in steps.runners[entrance].reads if read[0] not in copies]
        reads += steps.runners[number].reads[1:] * (number != entrance)
    storages: list[Any] = [(operand := tensors[tensor]) and read_whole(operand, view) for tensor, view in reads]
    if recorder:
        recorder.phases["conversion"] += perf_counter() - started
    if None in storages:
        return False
    started = perf_counter() - recorder.phases["compilation"] if recorder else 0.0
    own, loop_sizes = storages[: len(product.reads)], [sizes[index] for index in product.step.loops]
    bindings, key = product.bound(own, sizes, loop_sizes)
    bindings += [storage.binding or bind(storage) for storage in storages[len(own) :]]
    forms = tuple([binding.form for binding in bindings[len(own) :]])
    extended = partial(
        with_readers,
        readers=readers,
        tensors=copies,
        forms=forms,
        sizes=sizes,
        mirrored=fusion.mirrored,
    )
    launcher = partial(FusedLaunch, others=range(len(own), len(storages)))
    spared = sum([steps.runners[number].step.estimate.reference_seconds for number in members])
    launch = product.launch((*key, forms, fusion), own, sizes, settings, recorder, 1.0, extended, launcher, spared)
    if launch is None:
        return False
    gauge = settings.gauge and Portion(settings.gauge, sum([steps.weights[n] for n in (*fusion.copies, *members)]))
    outputs, tally = launch.run(storages, bindings, loop_sizes, settings.threads, 1.0, gauge, settings.deadline)
    for number, output in zip(fusion.readers, outputs, strict=True):
        tensors[steps.first + number] = Operand(output)
    if recorder:
        seconds, entries = perf_counter() - recorder.phases["compilation"] - started, tally.matches
        recorder.steps[fusion.copies[0]] = Measured("compiled", tally, entries, seconds)
        recorder.steps |= {copy: Measured("reused", nnz=entries) for copy in fusion.copies[1:]}
        recorder.steps |= {number: Measured("fused", nnz=entries) for number in members}
        for number, reader, output in zip(fusion.readers, readers, outputs, strict=True):
            each = (
                1 + sum([cost_of(term) > 0 for term in reader.expression]) if reader.expression else len(reader.inputs)
            )
            # A mirrored kernel reads only about half of the entries that it stands for.
            flops = entries * each // (2 if launch.spec.mirrored and not launch.spec.tiled else 1)
            recorder.steps[number] = Measured("fused", Tally(flops, 0, entries), steps.nonzeros(number, output))
        recorder.phases["execution"] += seconds
    return True
