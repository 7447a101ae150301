"""The columns of a table, whatever file they came from."""

import re

import numpy as np

from optimizer._errors import FileFormatError
from optimizer._files.source import Source

EXACT_FLOATS = 2**53
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|all", re.IGNORECASE)


class Columns:
    """Each holds numbers, or else strings."""

    is_typed = False  # the file says which hold numbers, so a string of digits is a name

    def __init__(self, source: Source, columns: list[np.ndarray], delimiter: str = "") -> None:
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
