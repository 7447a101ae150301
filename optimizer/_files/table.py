"""The columns of a table, whatever file they came from."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files.source import Source

EXACT_FLOATS = 2**53
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|all", re.IGNORECASE)


@dataclass(frozen=True)
class Strings:
    """A column of strings. Its spellings are in the order in which they first appear, and one may be listed twice."""

    ids: np.ndarray  # of each row's spelling
    spellings: np.ndarray
    dtype = np.dtype(object)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: int | slice) -> Any:
        return self.spellings[self.ids[rows]]


Column = np.ndarray | Strings


def strings_of(strings: Any) -> Strings:
    """From an array of objects, or a pandas column of Arrow's strings."""
    import pandas as pd

    if not isinstance(strings, np.ndarray):
        ids, spellings = strings.factorize(use_na_sentinel=False)
        return Strings(ids, spellings.to_numpy())
    # The parser makes one object for each spelling, and addresses are much quicker to hash than strings.
    ids, distinct = pd.factorize(np.frombuffer(strings.tobytes(), np.intp))
    rows = np.empty(len(distinct), np.intp)
    rows[ids] = np.arange(len(ids))
    return Strings(ids, strings[rows])


def first_rows(column: Column, count: int) -> Column:
    return strings_of(column[:count]) if isinstance(column, Strings) else column[:count]


class Columns:
    is_typed = False  # the file says which hold numbers, so a string of digits is a name

    def __init__(self, source: Source, columns: list[Column], delimiter: str = "") -> None:
        self.source, self.columns, self.delimiter = source, columns, delimiter

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def first_line(self) -> list[str] | None:
        """Its fields, unless the file says whether they are titles."""
        return None

    def error(self, row: int, cause: str) -> FileFormatError:
        return FileFormatError(f"{self.source.path}, {self.place(row)}: {cause}")

    def misfit(self, row: int, cause: str) -> FileFormatError:
        """The error for a row that may be no entry at all."""
        return self.error(row, cause)
