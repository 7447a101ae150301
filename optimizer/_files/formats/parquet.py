"""Parquet tables with one row for each entry. Their columns take the same roles as a CSV table's."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import DTypeError, EinplanError
from optimizer._files.entries import Block, Contents, Written, chunks_of
from optimizer._files.extras import imported
from optimizer._files.grid import as_grid
from optimizer._files.layout import plain_title
from optimizer._files.named_table import named_columns
from optimizer._files.parquet_folder import Keys, parts_in
from optimizer._files.roles import SIZED_TITLE, picked_columns, read_entries
from optimizer._files.source import Source
from optimizer._files.table import Column, Columns, Strings

_UNNAMED_INDEX = re.compile(r"^__(index_level_\d+|null_dask_index)__$")
_DELTA_CODES = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_BATCH_ROWS = 1 << 10  # few, since a batch is held to the cap only once it has been unpacked


class _Table(Columns):
    is_typed = True


class _Unpacked:
    """The bytes of all the parts so far, which are held to the cap together."""

    def __init__(self, source: Source) -> None:
        self._source, self._bytes = source, 0

    def add(self, count: int) -> None:
        self._bytes += count
        self._source.admit(self._bytes)


def read(source: Source) -> Contents:
    arrow, table, unpacked = imported("pyarrow", "parquet"), _Table(source, []), _Unpacked(source)
    with _read_by(arrow, source):
        files = parts_in(source) if not source.piped and source.path.is_dir() else {source.path: {}}
    parts = []
    for path, keys in files.items():
        own = replace(source, path=path)
        with own.open() as stream, _read_by(arrow, own):
            parts.append((own, _read_part(arrow, _Table(own, []), stream, keys, unpacked)))
        source.picked = own.picked
    with _read_by(arrow, source):
        whole = _joined(arrow, parts)
        written, table.columns = whole.column_names, [_column(arrow, column) for column in whole.columns]
    if (grid := as_grid(table, written, is_known=str(source.options.format).lower() == "grid")) is not None:
        return grid
    titles = list(map(plain_title, written))
    entries, indices, _ = read_entries(table, titles, edge_list=False)
    if entries.shape is not None:
        return entries
    # Beside axes that have names, the others keep their sizes one by one.
    sizes = [SIZED_TITLE.fullmatch(titles[column]) for column in indices]
    axes = [replace(axis, size=int(size[1])) if size else axis for axis, size in zip(entries.axes, sizes, strict=True)]
    return replace(entries, axes=tuple(axes))


@contextmanager
def _read_by(arrow: Any, source: Source) -> Iterator[None]:
    try:
        yield
    except EinplanError:
        raise
    except (arrow.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        raise source.error(f"not a readable Parquet file: {error}") from None


def _joined(arrow: Any, parts: Sequence[tuple[Source, Any]]) -> Any:
    (first, table), *others = parts
    for source, own in others:
        if odd := set(own.column_names) ^ set(table.column_names):
            raise source.error(f"either it or {first.path} lacks the column {min(odd)[:60]!r}")
        with _read_by(arrow, source):
            arrow.unify_schemas([table.schema, own.schema], promote_options="permissive")
    return arrow.concat_tables([own for _, own in parts], promote_options="permissive") if others else table


def _with_keys(source: Source, schema: Any, fields: list[str], keys: Keys) -> list[str]:
    """pandas records where they stood. Otherwise they come first, so that none is taken for the values."""
    recorded = [column["field_name"] for column in (schema.pandas_metadata or {}).get("columns", [])]
    if not keys.keys() <= set(recorded):
        if source.options.columns is None:
            titles = ", ".join([*keys, *fields])[:200]
            warnings.warn(
                f"the folder's columns are taken in the order {titles}; the option columns sets another", stacklevel=2
            )
        return [*keys, *fields]
    index = [field for field in schema.pandas_metadata["index_columns"] if isinstance(field, str)]
    order = dict.fromkeys([*[field for field in fields if field not in recorded], *index, *recorded])
    return [field for field in order if field in fields or field in keys]


def _read_part(arrow: Any, table: Columns, stream: BinaryIO, keys: Keys, unpacked: _Unpacked) -> Any:
    """An Arrow table without nulls."""
    source, parquet = table.source, imported("pyarrow.parquet", "parquet")
    file = parquet.ParquetFile(stream)
    schema, metadata = file.schema_arrow, file.metadata
    fields, ranges = _as_pandas_shows(arrow, schema)
    keys = {key: value for key, value in keys.items() if key not in fields}
    fields = _with_keys(source, schema, fields, keys) if keys else fields
    titles = [_UNNAMED_INDEX.sub("", field) for field in fields]
    kept = picked_columns(source, titles) or range(len(fields))
    stored = list(dict.fromkeys([fields[column] for column in kept if fields[column] not in ranges | keys]))
    if nested := [field for field in stored if arrow.types.is_nested(schema.field(field).type)]:
        raise source.error(f"the column {nested[0][:60]!r} is nested; leave it out with the option columns")

    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    parts = [(group.column(n), file.schema.column(n).length) for group in groups for n in range(group.num_columns)]
    parts = [(part, width) for part, width in parts if part.path_in_schema in stored]
    # Runs of one value take no room in the file, and their full width once they are read.
    unpacked.add(sum([max(part.total_uncompressed_size, max(width, 8) * part.num_values) for part, width in parts]))
    unpacked.add(8 * metadata.num_rows * len(ranges | keys))
    # As dictionaries, strings take no more room than in the file. Arrow cannot read delta-coded ones that way.
    coded = {part.path_in_schema for part, _ in parts if _DELTA_CODES.intersection(part.encodings)}
    plain = [field for field in stored if field not in coded]
    file = parquet.ParquetFile(stream, read_dictionary=plain, page_checksum_verification=True)
    read = dict(zip(plain, file.read(plain, use_threads=False).select(plain).columns, strict=True))
    for field in coded:
        chunks = []
        for batch in file.iter_batches(_BATCH_ROWS, columns=[field], use_threads=False):
            unpacked.add(batch.nbytes)
            chunks.append(batch.column(0))
        read[field] = arrow.chunked_array(chunks, schema.field(field).type)
    read |= {field: arrow.array(start + step * np.arange(metadata.num_rows)) for field, (start, step) in ranges.items()}
    for key, value in keys.items():
        same = np.zeros(metadata.num_rows, np.int32)
        read[key] = arrow.nulls(len(same)) if value is None else arrow.DictionaryArray.from_arrays(same, [value])
    for column in kept:
        if read[fields[column]].null_count:
            row = int(np.asarray(read[fields[column]].is_null()).argmax())
            raise table.error(row, f"the column {fields[column][:60]!r} is null; fill it, or drop the row")
    return arrow.table([read[fields[column]] for column in kept], [titles[column] for column in kept])


def _as_pandas_shows(arrow: Any, schema: Any) -> tuple[list[str], dict[str, tuple[int, int]]]:
    """The fields with a frame's index first, and the start and step of an index that is stored only as a range.

    pandas stores the index last. An untitled one of integers only numbers the rows, and is left out.
    """
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {str(x["name"]): (x["start"], x["step"]) for x in index if isinstance(x, dict) and x["name"] is not None}
    ranges = {name: steps for name, steps in ranges.items() if name not in schema.names}
    levels = [x for x in index if isinstance(x, str) and x in schema.names]
    others = [field for field in schema.names if field not in levels]
    if len(levels) == 1 and _UNNAMED_INDEX.match(levels[0]) and arrow.types.is_integer(schema.field(levels[0]).type):
        levels = []
    return [*ranges, *levels, *others], ranges


def _column(arrow: Any, column: Any) -> Column:
    import pandas as pd

    kinds, kind = arrow.types, getattr(column.type, "value_type", column.type)
    if kinds.is_decimal(kind):  # through its digits, since a direct cast may miss the nearest float
        return _column(arrow, column.cast(arrow.string()).cast(arrow.float64() if kind.scale else arrow.int64()))
    if kinds.is_integer(kind) or kinds.is_floating(kind) or kinds.is_boolean(kind):
        return np.require(column.cast(kind).to_numpy(), requirements="W")
    if not kinds.is_dictionary(column.type):
        column = (column if kinds.is_timestamp(kind) else column.cast(arrow.string())).dictionary_encode()
    column = column.combine_chunks()
    if kinds.is_timestamp(kind):  # as pandas spells them in a CSV file, whatever their unit
        names = column.dictionary.to_pandas().astype(str).tolist()
    else:
        names = column.dictionary.cast(arrow.large_string()).to_pylist()
    ids, used = pd.factorize(column.indices.to_numpy())
    return Strings(ids, np.array(names, object)[used])


def write_blocks(stream: BinaryIO, tensor: Written, blocks: Iterable[Block]) -> None:
    arrow, parquet = imported("pyarrow", "parquet"), imported("pyarrow.parquet", "parquet")
    if tensor.dtype.char in "FDGg":
        raise DTypeError(f"Parquet has no type for {tensor.dtype}; convert the array, or use npz")
    dtype = np.dtype(np.float32) if tensor.dtype.char == "e" else tensor.dtype.newbyteorder("=")
    names = [None if own is None else np.array(list(own), object) for own in tensor.names]
    fields = [
        (f"i{axis} (size {size})", arrow.int64()) if own is None else (f"i{axis} (names)", arrow.string())
        for axis, (size, own) in enumerate(zip(tensor.shape, names, strict=True))
    ]
    schema = arrow.schema([*fields, ("value", arrow.from_numpy_dtype(dtype))])
    with parquet.ParquetWriter(stream, schema) as writer:
        for coordinates, values in chunks_of(blocks, tensor.zeros):
            columns = named_columns(coordinates, values.astype(dtype), names)
            writer.write_batch(arrow.record_batch(columns, schema=schema))
