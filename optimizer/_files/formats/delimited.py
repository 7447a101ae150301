"""CSV and TSV tables with one row for each entry, and grids with one cell for each."""

from typing import Any, BinaryIO

from optimizer._files import named_table
from optimizer._files.coordinates import read_coordinates
from optimizer._files.entries import Contents, listing, needed_shape
from optimizer._files.source import Source
from optimizer._files.text import Text, write_rows

# A row may begin with a name such as "#tag", so a comment has a space after its mark, or only one field.
_COMMENT = rb"[#%](?: [^\r\n]*|[^,;\t\r\n]*)"


def read(source: Source, grid: bool = False) -> Contents:
    text = Text(source, _COMMENT)
    return named_table.read(text) or read_coordinates(text, edge_list=False, grid=grid)


def heading(shape: tuple[int, ...], needed: tuple[int, ...], delimiter: str) -> str:
    """Sizes go in the titles, where any CSV reader passes over them, and only if the entries do not show them."""
    title = "i{}" if needed == shape else "i{} (size {})"
    return delimiter.join([*(title.format(axis, size) for axis, size in enumerate(shape)), "value"]) + "\n"


def write(stream: BinaryIO, array: Any, delimiter: str) -> None:
    coords, values = listing(array)
    write_rows(stream, heading(array.shape, needed_shape(coords), delimiter), [*coords, values], delimiter)
