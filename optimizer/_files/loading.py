"""Loading one file, or the files of one einsum together."""

import os
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optimizer._errors import FileFormatError, OptionError, ShapeError
from optimizer._files import assembly
from optimizer._files.entries import Axis, Entries
from optimizer._files.options import MAX_ORDER, Options
from optimizer._files.parsed import Parsed, as_vector, parse_file
from optimizer._files.source import Source
from optimizer._formats.export import Style
from optimizer._frontend.indices import Indices, indices_of, orders_of
from optimizer._names.agreement import Agreed, Party, agree, claims_of
from optimizer._names.labelled import AxisLabels, Labelled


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
    columns: Sequence[str | int] | None = None,
    ndim: int | None = None,
    labels: bool = False,
) -> Any:
    """Read a file, gzipped or not, as an ndarray or a SciPy sparse array.

    Args:
        format: mtx, tns, npy, npz, h5, parquet, csv, tsv, edges or grid. By default, the file's suffix.
        shape: the shape of a file that states none. By default, the smallest that holds its entries.
        simple_graph: read a matrix as an undirected 0/1 graph without loops.
        index_base: the first index, 0 or 1, in a .tns file, a table or an edge list.
        header: whether a table or an edge list has a row of column titles.
        values: whether a table or an edge list has a column of values.
        names: read the ids in a table or an edge list as names, even if they are numbers.
        max_unpacked_bytes: refuse a file that unpacks to more. By default, the memory available.
        columns: the columns to read, by title or by number from 1: the indices in order, then any values.
        ndim: the number of axes to expect, which settles what a table's columns are.
        labels: return a `Labelled`, which keeps the names.
    """
    options = Options(
        format, shape, simple_graph, index_base, header, values, names, max_unpacked_bytes, False, columns
    )
    if ndim is not None and (type(ndim) is not int or not 0 <= ndim <= MAX_ORDER):
        raise OptionError(f"the option ndim is a number of axes, not {ndim!r}")
    source = Source(Path(path), options, ndim if options.shape is None else len(options.shape))
    loaded = load_one(source, labels)
    if ndim not in (None, loaded.ndim):
        raise ShapeError(f"{path} has {loaded.ndim} axes, but {ndim} were expected")
    return loaded if labels else loaded.array


def load_one(source: Source, labels: bool) -> Labelled:
    options, parsed = source.options, parse_file(source, labels)
    if options.shape is not None and parsed.contents.shape not in (None, options.shape):
        raise ShapeError(
            f"{source.path} states the shape {parsed.contents.shape}, but the option shape is {options.shape}"
        )
    _check_picked([source])
    parsed = as_vector(parsed) if source.order == 1 else parsed
    parsed = parsed.as_graph() if options.simple_graph else parsed
    return _build_all([parsed], [list(map(str, range(parsed.order)))], "lean" if labels else "scipy")[0][0]


def load_together(written: str, operands: Sequence[Any], style: Style) -> tuple[list[Any], Indices, dict[str, Agreed]]:
    """Each `Source` becomes a `Labelled`, and any other operand stays as it is. The options apply wherever they can."""
    files: dict[Hashable, Parsed] = {}
    keys: list[Hashable] = []
    for source, order in zip(operands, orders_of(written), strict=True):
        if not isinstance(source, Source):
            keys.append(None)
            continue
        keys.append(key := (source.piped or os.path.realpath(source.path), source.options))
        if key not in files:
            if source.piped and any([parsed.source.piped for parsed in files.values()]):
                raise OptionError("standard input can be read only once, so it cannot be read in two ways")
            source.order = order
            files[key] = as_vector(parse_file(source)) if order == 1 else parse_file(source)
    _check_picked([parsed.source for parsed in files.values()])
    if any([parsed.source.options.simple_graph for parsed in files.values()]):
        files |= {key: files[key].as_graph() for key in _graphs(files)}
    _warn_of_mixed_bases(list(files.values()))
    found = [operand if key is None else files[key] for key, operand in zip(keys, operands, strict=True)]
    orders = [item.order if isinstance(item, Parsed) else len(item.shape) for item in found]
    indices = indices_of(written, orders)
    indices.check_orders([_title(item, number) for number, item in enumerate(found)], orders)
    arrays, agreed = _build_all(found, indices.operands, style)
    return arrays, indices, agreed


def _title(item: Any, number: int) -> str:
    return str(item.source.path) if isinstance(item, Parsed) else f"operand {number}"


def _check_picked(sources: Sequence[Source]) -> None:
    for source in sources:
        columns = source.options.columns
        if columns and not any([other.picked and other.options.columns == columns for other in sources]):
            raise OptionError(f"{source.path} is not a table or an edge list, so the option columns cannot apply")


def _warn_of_mixed_bases(files: Sequence[Parsed]) -> None:
    bases = {x.contents.guessed_base: x.source.path for x in files if isinstance(x.contents, Entries)}
    if 0 in bases and 1 in bases:
        warnings.warn(
            f"{bases[0]} has an index 0 and is read as 0-based, but {bases[1]} as 1-based; "
            "set the option index_base to 0 if both are 0-based",
            stacklevel=3,
        )


def _graphs(files: dict[Hashable, Parsed]) -> list[Hashable]:
    """What `simple_graph` applies to: the edge lists or, if there are none, the square sparse matrices."""
    matrices = {key: x.contents for key, x in files.items() if isinstance(x.contents, Entries) and x.order == 2}
    graphs = [key for key, c in matrices.items() if c.graph] or [
        key for key, c in matrices.items() if c.shape is None or c.shape[0] == c.shape[1]
    ]
    if not graphs:
        raise OptionError("the option simple_graph needs an edge list or a square sparse matrix")
    return graphs


def _build_all(
    items: Sequence[Any], terms: Sequence[Sequence[str]], style: Style
) -> tuple[list[Any], dict[str, Agreed]]:
    parties = [
        Party(_title(item, number), term, item.claims(), item.ties)
        if isinstance(item, Parsed)
        else Party(_title(item, number), term, claims_of(item.shape, [None] * len(term)))
        for number, (item, term) in enumerate(zip(items, terms, strict=True))
    ]
    agreed, built, arrays = agree(parties), dict[Hashable, Any](), []
    for item, term in zip(items, terms, strict=True):
        if not isinstance(item, Parsed):
            arrays.append(item)
            continue
        axes = [agreed[index] for index in term]
        shape, labels = (
            zip(*[_settled(item, a, axis) for a, axis in enumerate(axes)], strict=True) if axes else ((), ())
        )
        key = id(item.contents), shape, *[own for own, names in zip(labels, item.names, strict=True) if names]
        if key not in built:
            built[key] = _build(item, shape, axes, style)
        arrays.append(Labelled(built[key], labels))
    return arrays, agreed


def _settled(parsed: Parsed, axis: int, agreed: Agreed) -> tuple[int, AxisLabels]:
    """The axis's size and labels."""
    stated, has_names = parsed.stated[axis], parsed.names[axis] is not None
    if stated is None or (has_names and parsed.contents.shape is not None):
        return agreed.size, agreed.labels
    if has_names and stated < (count := len(agreed.labels or ())):
        raise ShapeError(
            f"{parsed.source.path}: axis {axis} has {count} names, but the option shape gives it size {stated}"
        )
    return stated, agreed.labels if has_names else None


def _build(parsed: Parsed, shape: tuple[int, ...], axes: Sequence[Agreed], style: Style) -> Any:
    source, entries = parsed.source, parsed.contents
    places = [None if names is None else axis.places.get(names) for names, axis in zip(parsed.names, axes, strict=True)]
    if isinstance(entries, np.ndarray):
        if entries.shape == shape and all([own is None for own in places]):
            return entries
        entries = Entries(tuple([Axis(ids.ravel()) for ids in np.indices(entries.shape)]), entries.ravel())
    coords = []
    for number, (axis, size, own) in enumerate(zip(entries.axes, shape, places, strict=True)):
        if axis.extent > (size if own is None else len(own)):
            place = f"{source.path}, {entries.locate(int(axis.ids.argmax()))}"
            cause = f"axis {number} needs size {axis.extent}"
            if own is not None:
                raise ShapeError(f"{place}: a position on axis {number} has no name, so it cannot meet other names")
            if entries.shape is not None or axis.size is not None:
                raise FileFormatError(f"{place}: {cause}, but the header gives it size {size}")
            giver = "another operand" if source.options.shape is None else "the option shape"
            advice = "" if entries.guessed_base == 1 else "; if ids start at 1, set the option index_base to 1"
            raise ShapeError(f"{place}: {cause}, but {giver} gives it size {size}{advice}")
        coords.append(axis.ids if own is None else own[axis.ids])
    if not parsed.simple:
        built = assembly.assemble(coords, values := entries.values, shape, style)
        if entries.is_table and values.dtype.kind in "biu" and values.itemsize < 8 and len(built.data) < len(values):
            return assembly.assemble(coords, values.astype(np.int64), shape, style)  # repeated rows must not wrap
        return built
    if shape[0] != shape[1]:
        raise ShapeError(f"{source.path}: a simple graph is square, but the other operands make it {shape}")
    return assembly.simple_graph(coords[0], coords[1], shape[0], source.path, style)
