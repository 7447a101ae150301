"""Loading one file, or the files of one einsum together."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optimizer._errors import FileFormatError, MissingFileError, OptionError, ShapeError, SubscriptError
from optimizer._files import assembly
from optimizer._files.agreement import Operand, agree
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.formats import find_format
from optimizer._files.options import Options
from optimizer._files.source import Source
from optimizer._formats.fibres import index_type
from optimizer._frontend.subscripts import ELLIPSIS, expand, parse, spell


def load(
    path: str | os.PathLike[str],
    format: str | None = None,
    shape: Sequence[int] | None = None,
    simple_graph: bool = False,
    *,
    index_base: int | None = None,
    header: bool | None = None,
    values: bool | None = None,
    names: bool = False,
    max_unpacked_bytes: int | None = None,
) -> Any:
    """Read a file, gzipped or not, as an ndarray or a SciPy sparse array.

    Args:
        format: mtx, tns, npy, npz, csv, tsv, edges or grid. By default, the file's suffix.
        shape: the shape of a file that states none. By default, the smallest that holds its entries.
        simple_graph: read a matrix as an undirected 0/1 graph without loops.
        index_base: the first index, 0 or 1, in a .tns file, a table or an edge list.
        header: whether a table or an edge list has a row of column titles.
        values: whether a table or an edge list has a column of values.
        names: read the ids in a table or an edge list as names, even if they are numbers.
        max_unpacked_bytes: refuse a file that unpacks to more. By default, the memory available.
    """
    options = Options(format, shape, simple_graph, index_base, header, values, names, max_unpacked_bytes)
    source = Source(Path(path), options, None if options.shape is None else len(options.shape))
    contents = _read(source)
    if options.shape is not None and contents.shape not in (None, options.shape):
        raise ShapeError(f"{path} states the shape {contents.shape}, but the option shape is {options.shape}")
    if simple_graph:
        contents = _as_graph(source, contents)
    indices = tuple(map(str, range(_order(contents))))
    return _build_all([Operand(source, contents, indices)])[0][0]


def load_together(
    subscripts: str, *paths: str | os.PathLike[str], **options: Any
) -> tuple[list[Any], dict[str, list[str]]]:
    """As `optimizer.load_operands`, for subscripts."""
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted(options.keys() - known):
        raise OptionError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    checked, parsed = Options(**options), parse(subscripts)
    if len(parsed.inputs) != len(paths):
        raise SubscriptError(f"the subscripts name {len(parsed.inputs)} operand(s), but got {len(paths)} file(s)")

    keys = [os.path.realpath(path) for path in paths]
    files: dict[str, tuple[Source, Contents]] = {}
    for key, path, term in zip(keys, paths, parsed.inputs, strict=True):
        if key not in files:
            source = Source(Path(path), checked, None if ELLIPSIS in term else len(term))
            contents = _read(source)
            files[key] = source, _as_vector(contents) if source.order == 1 else contents
        if ELLIPSIS not in term and (order := _order(files[key][1])) != len(term):
            raise SubscriptError(f"{path} has {order} axes, but its subscripts {spell(term)!r} name {len(term)}")
    if checked.simple_graph:
        for key in _graphs({key: contents for key, (_, contents) in files.items()}):
            files[key] = files[key][0], _as_graph(*files[key])
    bases = {c.guessed_base: source.path for source, c in files.values() if isinstance(c, Entries)}
    if 0 in bases and 1 in bases:
        warnings.warn(
            f"{bases[0]} has an index 0 and is read as 0-based, but {bases[1]} as 1-based; "
            "set the option index_base to 0 if both are 0-based",
            stacklevel=2,
        )
    terms, _ = expand(parsed, [_order(files[key][1]) for key in keys])
    return _build_all([Operand(*files[key], term) for key, term in zip(keys, terms, strict=True)])


def _read(source: Source) -> Contents:
    if not os.path.lexists(source.path):
        raise MissingFileError(f"{source.path}: no such file")
    contents = find_format(source.path, source.options.format, reading=True).read(source)
    shape = source.options.shape
    if shape is not None and contents.shape is None and len(shape) != _order(contents):
        raise ShapeError(f"{source.path} has {_order(contents)} axes, but the option shape is {shape}")
    return contents


def _order(contents: Contents) -> int:
    return len(contents.axes) if isinstance(contents, Entries) else contents.ndim


def _as_vector(contents: Contents) -> Contents:
    """Matrix Market and MATLAB keep a vector as a matrix of one column or one row. Other shapes stay as they are."""
    shape = contents.shape
    if shape is None or len(shape) != 2 or 1 not in shape:
        return contents
    if isinstance(contents, np.ndarray):
        return contents.reshape(-1)
    along = 0 if shape[1] == 1 else 1
    if contents.axes[1 - along].extent > 1:  # an entry outside the stated shape, which must not be folded in
        return contents
    return Entries((contents.axes[along],), contents.values, (shape[along],), locate=contents.locate)


@dataclasses.dataclass(frozen=True)
class _SimpleGraph(Entries):
    """Edges that are to be made undirected, unweighted and free of loops."""


def _graphs(files: dict[str, Contents]) -> list[str]:
    """What `simple_graph` applies to: the edge lists or, if there are none, the square sparse matrices."""
    matrices = {key: c for key, c in files.items() if isinstance(c, Entries) and len(c.axes) == 2}
    graphs = [key for key, c in matrices.items() if c.graph] or [
        key for key, c in matrices.items() if c.shape is None or c.shape[0] == c.shape[1]
    ]
    if not graphs:
        raise OptionError("the option simple_graph needs an edge list or a square sparse matrix")
    return graphs


def _as_graph(source: Source, contents: Contents) -> Entries:
    shape = source.options.shape if contents.shape is None else contents.shape
    if _order(contents) != 2 or (shape is not None and shape[0] != shape[1]):
        raise ShapeError(f"{source.path}: the option simple_graph needs an edge list or a square matrix")
    if isinstance(contents, np.ndarray):
        coords = np.nonzero(contents)
        contents = Entries(tuple(map(Axis, coords)), contents[coords], contents.shape)
    return _SimpleGraph(contents.axes, contents.values, contents.shape, graph=True, locate=contents.locate)


def _build_all(operands: Sequence[Operand]) -> tuple[list[Any], dict[str, list[str]]]:
    sizes, labels = agree(operands)
    built: dict[object, Any] = {}
    arrays = []
    for operand in operands:
        source, contents, indices = operand
        stated = operand.stated_shape
        shape = tuple(sizes[index] for index in indices) if stated is None else tuple(stated)
        names = [labels.get(index) if contents.shape is None else None for index in indices]
        key = id(contents), shape, tuple(tuple(found or ()) for found in names)
        if key not in built:
            built[key] = _build(source, contents, shape, names) if isinstance(contents, Entries) else contents
        arrays.append(built[key])
    return arrays, labels


def _build(source: Source, entries: Entries, shape: tuple[int, ...], labels: Sequence[list[str] | None]) -> Any:
    coords = []
    positions: dict[int, dict[str, int]] = {}  # tied axes share one list of names
    for number, (axis, size, names) in enumerate(zip(entries.axes, shape, labels, strict=True)):
        if axis.names is not None and names is not None:
            if id(names) not in positions:
                positions[id(names)] = {name: n for n, name in enumerate(names)}
            numbers = map(positions[id(names)].__getitem__, axis.names)
            coords.append(np.fromiter(numbers, index_type(size))[axis.ids])
            continue
        if axis.extent > size:
            place = f"{source.path}, {entries.locate(int(axis.ids.argmax()))}"
            cause = f"axis {number} needs size {axis.extent}"
            if entries.shape is not None:
                raise FileFormatError(f"{place}: {cause}, but the header gives it size {size}")
            giver = "another operand" if source.options.shape is None else "the option shape"
            advice = "" if entries.guessed_base == 1 else "; if ids start at 1, set the option index_base to 1"
            raise ShapeError(f"{place}: {cause}, but {giver} gives it size {size}{advice}")
        coords.append(axis.ids)
    if not isinstance(entries, _SimpleGraph):
        return assembly.assemble(coords, entries.values, shape)
    if shape[0] != shape[1]:
        raise ShapeError(f"{source.path}: a simple graph is square, but the other operands make it {shape}")
    return assembly.simple_graph(coords[0], coords[1], shape[0], source.path)
