"""Parquet tables with one row for each entry. Their columns take the same roles as a CSV table's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import DTypeError, EinplanError
from optimizer._files.entries import Block, Contents, Written, chunks_of
from optimizer._files.extras import imported
from optimizer._files.grid import as_grid
from optimizer._files.layout import plain_title
from optimizer._files.named_table import named_columns
from optimizer._files.roles import SIZED_TITLE, picked_columns, read_entries
from optimizer._files.source import Source
from optimizer._files.table import Columns

_UNNAMED_INDEX = re.compile(r"^__index_level_\d+__$")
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
    parts = []
    for own, keys in _parts_of(arrow, source):
        with own.open() as stream, _read_by(arrow, own):
            parts.append((own, *_read_columns(arrow, _Table(own, []), stream, keys, unpacked)))
        source.picked = own.picked
    written, table.columns = _joined(parts)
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


def _parts_of(arrow: Any, source: Source) -> list[tuple[Source, dict[str, Any]]]:
    """A folder's files, each with the keys that its subfolders give it, as `year=2024` does. A file is its own part."""
    if source.piped or not source.path.is_dir():
        return [(source, {})]
    dataset = imported("pyarrow.dataset", "parquet")
    with _read_by(arrow, source):
        found = dataset.dataset(str(source.path.absolute()), format="parquet", partitioning="hive")
        parts = [(x.path, dataset.get_partition_keys(x.partition_expression)) for x in found.get_fragments()]
    if not parts:
        raise source.error("the folder has no Parquet file")
    names = found.schema.names
    return [(replace(source, path=Path(path)), {x: keys[x] for x in names if x in keys}) for path, keys in parts]


def _joined(parts: Sequence[tuple[Source, list[str], list[np.ndarray]]]) -> tuple[list[str], list[np.ndarray]]:
    (first, titles, columns), *others = parts
    for source, own_titles, own in others:
        if own_titles != titles or [x.dtype.kind for x in own] != [x.dtype.kind for x in columns]:
            raise source.error(f"its columns differ in their titles or types from those of {first.path}")
    return titles, list(map(np.concatenate, zip(*[part[2] for part in parts], strict=True))) if others else columns


def _read_columns(
    arrow: Any, table: Columns, stream: BinaryIO, keys: dict[str, Any], unpacked: _Unpacked
) -> tuple[list[str], list[np.ndarray]]:
    """With their titles. The keys come first, so that none is taken for the values."""
    source, parquet = table.source, imported("pyarrow.parquet", "parquet")
    file = parquet.ParquetFile(stream)
    schema, metadata = file.schema_arrow, file.metadata
    fields, ranges = _as_pandas_shows(arrow, schema)
    keys = {key: value for key, value in keys.items() if key not in fields}
    fields = [*keys, *fields]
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
    columns = {field: _column(arrow, table, column, field) for field, column in read.items()}
    columns |= {field: start + step * np.arange(metadata.num_rows) for field, (start, step) in ranges.items()}
    for key in keys.keys() & {fields[column] for column in kept}:
        columns[key] = _column(arrow, table, arrow.chunked_array([[keys[key]]]), key).repeat(metadata.num_rows)
    return [titles[column] for column in kept], [columns[fields[column]] for column in kept]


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


def _column(arrow: Any, table: Columns, column: Any, title: str) -> np.ndarray:
    kinds, kind = arrow.types, getattr(column.type, "value_type", column.type)
    if column.null_count:
        row = int(column.is_null().to_numpy().argmax())
        raise table.error(row, f"the column {title[:60]!r} is null; fill it, or drop the row")
    if kinds.is_decimal(kind):  # through its digits, since a direct cast may miss the nearest float
        return _column(
            arrow, table, column.cast(arrow.string()).cast(arrow.float64() if kind.scale else arrow.int64()), title
        )
    if kinds.is_integer(kind) or kinds.is_floating(kind) or kinds.is_boolean(kind):
        return np.require(column.cast(kind).to_numpy(), requirements="W")
    if not kinds.is_dictionary(column.type):
        column = (column if kinds.is_timestamp(kind) else column.cast(arrow.string())).dictionary_encode()
    column = column.combine_chunks()
    if kinds.is_timestamp(kind):  # as pandas spells them in a CSV file, whatever their unit
        names = column.dictionary.to_pandas().astype(str).tolist()
    else:
        names = column.dictionary.cast(arrow.large_string()).to_pylist()
    return np.array(names, object).take(column.indices.to_numpy())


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
