"""`FILE.names.json`: the names of the positions that a tensor file holds. It has a list, or null, for each axis."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from optimizer._errors import FileAccessError, FileFormatError
from optimizer._names.numbering import Numbering, numbering_of


def beside(path: Path) -> Path:
    return path.with_name(path.name + ".names.json")


def write(stream: BinaryIO, names: Sequence[Numbering | None]) -> None:
    stream.write(json.dumps([None if own is None else list(own) for own in names]).encode())


def read(tensor_file: Path) -> list[Numbering | None] | None:
    """None if the file has no names beside it."""
    if not os.path.isfile(path := beside(tensor_file)):
        return None
    try:
        axes = json.loads(path.read_bytes())
        if not isinstance(axes, list) or not all([own is None or isinstance(own, list) for own in axes]):
            raise ValueError("it must hold a list of names, or null, for each axis")
        return [None if own is None else numbering_of(own) for own in axes]
    except OSError as error:
        raise FileAccessError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path}: {error}") from None
