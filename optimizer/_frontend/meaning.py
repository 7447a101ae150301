"""The options that say what is computed. The others say how, and belong to planning and running."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer._errors import OptionError, choice
from optimizer._logical.semirings import SEMIRINGS, Semiring, result_dtype


class Meaning(NamedTuple):
    dtype: Any = None
    casting: Any = "safe"
    semiring: Any = "plus_times"
    optimize: Any = True

    def arithmetic(self, operands: Sequence[np.dtype], out: np.dtype | None = None) -> tuple[np.dtype, Semiring]:
        semiring = SEMIRINGS[choice("semiring", self.semiring, SEMIRINGS)]
        return result_dtype(operands or [np.dtype(float)], semiring, self.dtype, self.casting, out), semiring

    def refuse_path(self) -> None:
        if not (self.optimize is None or isinstance(self.optimize, bool | np.bool_ | str)):
            raise OptionError(
                "a program is planned as a whole, as is a distinct einsum, so it takes no path; leave optimize out"
            )
