"""einplan's contraction order, for opt_einsum and cotengra."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import opt_einsum.paths

from optimizer._api.plan import plan
from optimizer._errors import OptionError, ShapeError
from optimizer._frontend.subscripts import expand, split_arguments


class PathOptimizer(opt_einsum.paths.PathOptimizer):
    """A value for opt_einsum's or cotengra's `optimize` that orders a contraction by its operands' statistics.

    It takes the arguments of `optimizer.plan`. The subscripts are among them because opt_einsum passes each
    operand's indices as a set, which does not say which axis a statistic belongs to.
    """

    def __init__(self, subscripts: Any, /, *operands: Any, **options: Any) -> None:
        self._plan = plan(subscripts, *operands, **options)
        parsed, operands = split_arguments(subscripts, operands)
        shapes = [np.shape(operand) for operand in operands]
        terms, output = expand(parsed, list(map(len, shapes)))
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, shapes, strict=True):
            sizes |= {label: size for label, size in zip(term, shape, strict=True) if size != 1}
        self._network = _network(terms, output, sizes)

    def __call__(
        self,
        inputs: Sequence[Collection[str]],
        output: Collection[str],
        size_dict: Mapping[str, int],
        memory_limit: int | None = None,
    ) -> list[tuple[int, ...]]:
        if memory_limit is not None:
            raise OptionError("memory_limit counts dense cells, which says nothing of a sparse plan; leave it out")
        if _network(inputs, output, size_dict) != self._network:
            raise ShapeError(
                f"this PathOptimizer holds {self._plan!r}, but was given other subscripts or shapes; "
                "make one for each contraction"
            )
        return self._plan.path


def _network(inputs: Sequence[Collection[str]], output: Collection[str], sizes: Mapping[str, int]) -> object:
    """A contraction without its labels, which callers rename: each index's operands, size and place in the output."""
    holders: dict[str, list[int]] = {}
    for number, term in enumerate(inputs):
        for label in set(term):
            holders.setdefault(label, []).append(number)
    return len(inputs), sorted((held, sizes.get(label, 1), label in output) for label, held in holders.items())
