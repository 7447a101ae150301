"""CSV and TSV tables with one row for each entry."""

from typing import Any, BinaryIO

from optimizer._files.coordinates import read_coordinates
from optimizer._files.entries import Entries, listing
from optimizer._files.source import Source
from optimizer._files.text import Text, write_rows

# A row may begin with a name such as "#tag", so a comment has a space after its mark, or only one field.
_COMMENT = rb"[#%](?: [^\r\n]*|[^,;\t\r\n]*)"


def read(source: Source) -> Entries:
    return read_coordinates(Text(source, _COMMENT), edge_list=False)


def write(stream: BinaryIO, array: Any, delimiter: str) -> None:
    coords, values = listing(array)
    titles = [*(f"i{axis}" for axis in range(array.ndim)), "value"]
    write_rows(stream, delimiter.join(titles) + "\n", [*coords, values], delimiter)
