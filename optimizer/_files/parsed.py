"""One file that has been read, with what it says of each axis, before it agrees with any other."""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._errors import FileFormatError, MissingFileError, ShapeError
from optimizer._files import names_file
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.formats import find_format
from optimizer._files.source import Source
from optimizer._names.agreement import Claim, ties_of
from optimizer._names.numbering import Numbering, sorted_names


class Parsed(NamedTuple):
    source: Source
    contents: Contents  # on an axis that has names, its ids are positions in those
    names: Sequence[Numbering | None]
    ties: Sequence[tuple[int, int]]
    simple: bool = False  # its edges are to be made undirected, unweighted and free of loops

    @property
    def order(self) -> int:
        return len(self.names)

    @property
    def stated(self) -> Sequence[int | None]:
        """The size of each axis, by the file or else by the option `shape`."""
        if isinstance(self.contents, np.ndarray) or self.contents.shape is not None:
            return self.contents.shape or ()
        return self.source.options.shape or [axis.size for axis in self.contents.axes]

    def claims(self) -> list[Claim]:
        listed = self.contents.axes if isinstance(self.contents, Entries) and self.contents.shape is None else None
        found = []
        for number, (names, size) in enumerate(zip(self.names, self.stated, strict=True)):
            has_ids = listed is not None and listed[number].size is None and len(listed[number].ids) > 0
            if names is not None:
                found.append(Claim(size or len(names), names=names))
            elif size is None and listed is not None:
                found.append(Claim(listed[number].extent, has_ids=has_ids))
            else:
                found.append(Claim(size or 0, stated=True, has_ids=has_ids))
        return found

    def as_graph(self) -> "Parsed":
        contents, (rows, columns, *_) = self.contents, (*self.stated, None, None)
        if self.order != 2 or (rows != columns and None in self.names):
            raise ShapeError(f"{self.source.path}: the option simple_graph needs an edge list or a square matrix")
        if isinstance(contents, np.ndarray):
            coords = np.nonzero(contents)
            contents = Entries(tuple(map(Axis, coords)), contents[coords], contents.shape)
        return self._replace(contents=contents, ties=[(0, 1)], simple=True)


def parse_file(source: Source, with_names: bool = True) -> Parsed:
    """`with_names` takes those in the file beside it, if there is one. The file itself then holds positions."""
    if not source.piped and not os.path.lexists(source.path):
        raise MissingFileError(f"{source.path}: no such file")
    chosen = find_format(source.path, source.options.format, reading=True)
    beside = names_file.read(source.path) if with_names and not source.piped else None
    if beside is not None:
        source.options = dataclasses.replace(source.options, names=False, index_base=None, shape=None)
    contents = chosen.read(source)
    order = len(contents.axes) if isinstance(contents, Entries) else contents.ndim
    if (shape := source.options.shape) is not None and contents.shape is None and len(shape) != order:
        raise ShapeError(f"{source.path} has {order} axes, but the option shape is {shape}")
    if beside is not None:
        parsed = _with_names_beside(Parsed(source, contents, [None] * order, ()), beside)
    elif isinstance(contents, np.ndarray):
        parsed = Parsed(source, contents, [None] * order, ())
    else:
        axes, names = zip(*map(_in_sorted_order, contents.axes), strict=True) if order else ((), ())
        parsed = Parsed(source, dataclasses.replace(contents, axes=axes), names, contents.ties)
    return parsed


def _in_sorted_order(axis: Axis) -> tuple[Axis, Numbering | None]:
    if axis.names is None:
        return axis, None
    names, positions = sorted_names(axis.names)
    return Axis(positions[axis.ids]), names


def _with_names_beside(parsed: Parsed, names: Sequence[Numbering | None]) -> Parsed:
    source, contents = parsed.source, parsed.contents
    fits = len(names) == parsed.order and not source.picked
    fits = fits and (isinstance(contents, np.ndarray) or all([axis.names is None for axis in contents.axes]))
    if not fits or any([own and c.stated and len(own) > c.size for own, c in zip(names, parsed.claims(), strict=True)]):
        cause = "its columns cannot be picked" if source.picked else "they do not fit its axes"
        raise FileFormatError(f"{source.path} has names in {names_file.beside(source.path)}, but {cause}")
    for own, claim in zip(names, parsed.claims(), strict=True):
        if own is not None and not claim.stated and claim.size > len(own):
            raise FileFormatError(f"{source.path} has more positions than {names_file.beside(source.path)} has names")
    return parsed._replace(names=names, ties=ties_of(names))


def as_vector(parsed: Parsed) -> Parsed:
    """Matrix Market and MATLAB keep a vector as a matrix of one column or one row. Other shapes stay as they are."""
    contents, shape = parsed.contents, parsed.contents.shape
    if shape is None or len(shape) != 2 or 1 not in shape:
        return parsed
    along = 0 if shape[1] == 1 else 1
    if isinstance(contents, np.ndarray):
        contents = contents.reshape(-1)
    elif contents.axes[1 - along].extent > 1:  # an entry outside the stated shape, which must not be folded in
        return parsed
    else:
        contents = Entries((contents.axes[along],), contents.values, (shape[along],), locate=contents.locate)
    return Parsed(parsed.source, contents, [parsed.names[along]], ())
