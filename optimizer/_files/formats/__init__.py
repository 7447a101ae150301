"""The file formats. To add one, write a module with `read` and `write`, and list it in `FORMATS`."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from optimizer._errors import OptionError
from optimizer._files.entries import Block, Contents, Written
from optimizer._files.formats import delimited, edge_list, frostt, hdf5, matrix_market, npy, npz, parquet
from optimizer._files.source import Source


class Format(NamedTuple):
    """`write` is given an ndarray or a SciPy sparse array, with a number of axes that is in `orders`.

    A format that has `write_blocks` needs no `write`.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Source], Contents]
    write: Callable[[BinaryIO, Any], None] | None
    orders: range = range(65)
    write_blocks: Callable[[BinaryIO, Written, Iterable[Block]], None] | None = None
    holds_names: bool = False
    stores_zeros: bool = False  # so a dense array's size on disk is known beforehand


_MAY_BE_GRIDS = ("csv", "tsv", "txt")
_MATRICES = range(2, 3)
_NO_SCALARS = range(1, 65)
FORMATS = (
    Format(("mtx", "mm"), matrix_market.read, matrix_market.write, _MATRICES),
    Format(("tns",), frostt.read, frostt.write, _NO_SCALARS),
    Format(("npy",), npy.read, npy.write, stores_zeros=True),
    Format(("npz",), npz.read, npz.write, stores_zeros=True),
    Format(("h5", "hdf5", "bsp"), hdf5.read, None, write_blocks=hdf5.write_blocks, stores_zeros=True),
    Format(("parquet", "pq"), parquet.read, None, _NO_SCALARS, parquet.write_blocks, holds_names=True),
    Format(("csv",), delimited.read, partial(delimited.write, delimiter=","), _NO_SCALARS, holds_names=True),
    Format(("tsv",), delimited.read, partial(delimited.write, delimiter="\t"), _NO_SCALARS, holds_names=True),
    Format(("edges", "txt", "edgelist", "el"), edge_list.read, edge_list.write, _MATRICES, holds_names=True),
)


def find_format(path: Path, name: str | None, reading: bool) -> Format:
    by_suffix = {suffix: format for format in FORMATS for suffix in format.suffixes}
    file_name = path.name.lower().removesuffix(".gz")
    own = Path(file_name).suffix[1:]
    suffix = own if name is None else str(name).lower().removesuffix(".gz").lstrip(".")
    if reading and suffix == "grid":
        # Files of other formats keep theirs, so that a grid can be an operand beside them.
        if own in by_suffix and own not in _MAY_BE_GRIDS:
            return by_suffix[own]
        return by_suffix["csv"]._replace(read=partial(delimited.read, grid=True))
    if suffix in by_suffix:
        return by_suffix[suffix]
    known = ", ".join([format.suffixes[0] for format in FORMATS] + ["grid"] * reading)
    if name is not None:
        raise OptionError(f"unknown format {name!r}; the formats are {known}")
    if reading and file_name.startswith("out."):  # KONECT's naming
        return by_suffix["edges"]
    if reading and path.is_dir():
        raise OptionError(
            f"{path} is a folder; if it holds the parts of a Parquet table, set the option format to parquet"
        )
    advice = f"unpack anything but .gz, then use a suffix, or the option format, from: {known}"
    raise OptionError(f"{path}: the suffix names no format; {advice}")
