"""Dense pairs on TBLIS, which contracts tensors of any layout without transposing them first."""

import math
import string
from collections.abc import Sequence

from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, filled
from optimizer._logical.query import Indices
from optimizer._plan.schedule import Step
from optimizer._runtime.matmul import LONGEST_SLICE
from optimizer._runtime.ranges import even_ranges
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import openmp_threads


def run_tblis(step: Step, storages: Sequence[Storage], sizes: Sequence[int], threads: int) -> tuple[Storage, Tally]:
    import pytblis

    out = filled([sizes[index] for index in step.output], storages[0].values.dtype, None, "a dense product")
    arrays = [storages[0].values, storages[1].values, out]
    orders = [step.inputs[0].order, step.inputs[1].order, step.output]
    labels = ["".join([string.ascii_letters[step.loops.index(index)] for index in order]) for order in orders]
    products = math.prod([sizes[index] for index in step.loops])
    cut = max(step.output, key=sizes.__getitem__, default=None)

    def part(array: Array, order: Indices, span: tuple[int, int]) -> Array:
        return array[tuple([slice(*span) if index == cut else slice(None) for index in order])] if order else array

    # pytblis holds the GIL, so it runs on its own threads, and returns often enough to let an interrupt through.
    for span in even_ranges(1 if cut is None else sizes[cut], math.ceil(products / threads / LONGEST_SLICE)):
        with openmp_threads(threads) as allowed:
            earlier = pytblis.get_num_threads()
            try:
                pytblis.set_num_threads(allowed)
                pytblis.mult(*[part(array, order, span) for array, order in zip(arrays, orders, strict=True)], *labels)
            finally:
                pytblis.set_num_threads(earlier)
    return Storage(out.shape, (), out), Tally(2 * products, products, products)
