"""What a caller may say about a file that the file does not say itself."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from optimizer._errors import OptionError

MAX_SIZE = 2**63 - 1
MAX_ORDER = 64  # the most axes that NumPy and SciPy allow


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `load`, checked."""

    format: str | None = None
    shape: Sequence[int] | None = None
    simple_graph: bool = False
    index_base: int | None = None
    header: bool | None = None
    values: bool | None = None
    names: bool = False
    max_unpacked_bytes: int | None = None
    mapped: bool = False  # a .npy file is mapped read-only where it can be, and not read
    columns: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        for name in ("simple_graph", "header", "values", "names"):
            if getattr(self, name) not in (None, True, False):
                raise OptionError(f"the option {name} is true or false, not {getattr(self, name)!r}")
        if self.index_base not in (None, 0, 1):
            raise OptionError(f"the option index_base is 0 or 1, not {self.index_base!r}")
        cap = self.max_unpacked_bytes
        if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
            raise OptionError(f"the option max_unpacked_bytes is a number of bytes, not {cap!r}")
        if (columns := self.columns) is not None:
            if not (isinstance(columns, list | tuple) and columns and all(type(c) in (str, int) for c in columns)):
                raise OptionError(f"the option columns is a list of titles, or of numbers from 1, not {columns!r}")
            object.__setattr__(self, "columns", tuple(map(str, columns)))
        if self.shape is not None:
            try:
                shape = tuple(map(operator.index, self.shape))
            except TypeError:
                raise OptionError(f"the option shape is a list of integers, not {self.shape!r}") from None
            if not is_shape(shape):
                raise OptionError(f"the option shape takes sizes from 0 to 2^63 - 1, not {shape}")
            object.__setattr__(self, "shape", shape)


def is_shape(sizes: Sequence[int]) -> bool:
    return len(sizes) <= MAX_ORDER and all(0 <= size <= MAX_SIZE for size in sizes)
