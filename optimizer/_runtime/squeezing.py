"""Running a step of very many indices without its dense ones of size 1.

The executors add axes of their own, and NumPy allows only 64. LLVM also takes minutes over so deep a nest.
"""

from collections.abc import Sequence
from dataclasses import replace

from optimizer._formats.levels import Levels
from optimizer._formats.storage import Storage
from optimizer._logical.query import Indices
from optimizer._plan.schedule import Step

_MOST_INDICES = 32


def without_unit_indices(step: Step, sizes: Sequence[int]) -> Step | None:
    """None if the step can run as it is."""
    indices = {index for access in step.inputs for index in access.order}
    if len(indices) <= _MOST_INDICES:
        return None
    sparse = {*step.sparse_part, *[index for access in step.inputs for index in access.sparse_part]}
    if not (units := {index for index in indices - sparse if sizes[index] == 1}):
        return None

    def kept(own: Indices) -> Indices:
        return tuple([index for index in own if index not in units])

    def cut(levels: Levels, order: Indices) -> Levels:
        return Levels.parse("".join([x for x, index in zip(str(levels), order, strict=True) if index not in units]))

    inputs = [replace(a, axes=kept(a.axes), order=kept(a.order), levels=cut(a.levels, a.order)) for a in step.inputs]
    levels = cut(step.levels, step.output)
    return replace(step, inputs=tuple(inputs), loops=kept(step.loops), output=kept(step.output), levels=levels)


def reshaped(storage: Storage, order: Indices, sizes: Sequence[int]) -> Storage:
    """A view with the axes of `order`, which differ from its own only by dense ones of size 1."""
    shape, depth = tuple([sizes[index] for index in order]), len(storage.tree)
    values = storage.values.reshape(storage.values.shape[: bool(depth)] + shape[depth:])
    return Storage(shape, storage.tree, values, storage.ordered, storage.ones)
