"""A launch with a dense output, for inputs of the same shapes and forms as some that it has had."""

import itertools
from collections.abc import Sequence
from time import perf_counter

from optimizer._codegen.frame import ITERATIONS
from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, maker_of
from optimizer._runtime.kernels.binding import Binding, address, call
from optimizer._runtime.kernels.launch import SMALL_AXIS, Launch
from optimizer._runtime.threads import NEVER_HALTS


class Relaunch:
    """It keeps no input alive, but only their addresses."""

    def __init__(
        self,
        launch: Launch,
        storages: Sequence[Storage],
        bindings: Sequence[Binding],
        sizes: Sequence[int],
        threads: int,
    ) -> None:
        self._launch, sink = launch, launch.spec.sink
        self.inputs = launch.inputs(bindings, sizes, NEVER_HALTS)
        lengths = [len(bindings[source].words) for source in launch.sources]
        starts = itertools.accumulate(lengths, initial=len(self.inputs) - sum(lengths))
        self.places = list(itertools.starmap(slice, itertools.pairwise(starts)))  # of each factor among the inputs
        shape = tuple([sizes[loop] for loop in sink.output])
        self._new_output = maker_of(shape, launch.dtype, launch.zero)
        self._scratch = launch.scratch_for(storages, sizes) if launch.kernel.traits.scratch else None
        self._seconds = launch.seconds
        self._threads, self._spans, self._copies = launch.divided(storages, bindings, sizes, shape, threads, 1.0, None)
        self._is_divided = len(self._spans) > 1
        # Its slices or its scratch were sized by the entries of these sparse inputs.
        self.suits_only_these = self._is_divided or bool(self._scratch and max(sizes) > SMALL_AXIS)
        self._is_timed = launch.is_timed(1.0)

    def run(self, inputs: list[int]) -> Array | None:
        """None if the kernel refuses a matrix, or if the launch would now be divided in another way."""
        launch, scratch, values = self._launch, self._scratch, self._new_output()
        if self._is_divided:
            spans, threads = self._spans, self._threads
            iterations = launch.run_spans(spans, self._copies, values, inputs, scratch, threads, None, True).iterations
        elif self._is_timed and launch.seconds != self._seconds:
            return None
        else:
            started = perf_counter() if self._is_timed else None
            iterations = call(launch.kernel, self._spans[0], 0, [address(values)], inputs, scratch)[1][ITERATIONS]
            if started:
                launch.note(perf_counter() - started)
        if scratch:
            scratch.release()
        if iterations < 0:
            return None
        if launch.narrows:
            return convert.cast(Storage(values.shape, (), values), launch.spec.sink.arithmetic.dtype).values
        return values
