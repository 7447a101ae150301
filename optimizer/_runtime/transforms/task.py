"""What a transform's routine is given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._formats.storage import Storage
from optimizer._logical.nodes import How


class Task(NamedTuple):
    how: How
    inputs: Sequence[Storage]
    shape: tuple[int, ...]  # of the output
    shared: int  # the axes that the first input and the output have in common
    dtype: np.dtype
    threads: int

    def span(self, shape: Sequence[int]) -> slice:
        """The axes that are taken of an input of this shape, or those that are made."""
        return slice(self.how.at, self.how.at + len(shape) - self.shared)
