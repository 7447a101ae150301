"""Parquet tables with one row for each entry. Their columns take the same roles as a CSV table's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import DTypeError, EinplanError
from optimizer._files.entries import Block, Contents, Written, chunks_of
from optimizer._files.extras import imported
from optimizer._files.layout import plain_title
from optimizer._files.named_table import named_columns
from optimizer._files.roles import SIZED_TITLE, picked_columns, read_entries
from optimizer._files.source import Source
from optimizer._files.table import Columns


class _Table(Columns):
    is_typed = True


def read(source: Source) -> Contents:
    arrow, parquet = imported("pyarrow", "parquet"), imported("pyarrow.parquet", "parquet")
    table = _Table(source, [])
    with source.open() as stream:
        try:
            schema = parquet.ParquetFile(stream).schema_arrow
            titles = schema.names
            # pandas stores its row numbers as a column once they are out of order.
            kept = picked_columns(source, titles) or [
                c for c, x in enumerate(titles) if not x.startswith("__index_level_")
            ]
            titles = [titles[column] for column in kept]
            if nested := [schema.names[column] for column in kept if arrow.types.is_nested(schema.types[column])]:
                raise source.error(f"the column {nested[0][:60]!r} is nested; leave it out with the option columns")
            # As dictionaries, strings take no more room than in the file.
            file = parquet.ParquetFile(stream, read_dictionary=titles)
            source.admit(_unpacked_bytes(file.metadata, titles))
            whole = file.read(list(dict.fromkeys(titles)), use_threads=False)
            table.columns = [_column(arrow, table, whole.column(title), title) for title in titles]
        except EinplanError:
            raise
        except (arrow.ArrowException, OSError, KeyError, ValueError) as error:
            raise source.error(f"not a readable Parquet file: {error}") from None
    plain = list(map(plain_title, titles))
    entries, indices, _ = read_entries(table, plain, edge_list=False)
    if entries.shape is not None:
        return entries
    sizes = [SIZED_TITLE.fullmatch(plain[column]) for column in indices]
    axes = [replace(axis, size=int(size[1])) if size else axis for axis, size in zip(entries.axes, sizes, strict=True)]
    return replace(entries, axes=tuple(axes))


def _unpacked_bytes(metadata: Any, titles: list[str]) -> int:
    """Runs of one value take no room in the file, and 8 bytes each once they are read."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    parts = [group.column(number) for group in groups for number in range(group.num_columns)]
    read = [part for part in parts if part.path_in_schema in titles]
    return sum([max(part.total_uncompressed_size, 8 * part.num_values) for part in read])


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
        column = column.cast(arrow.string()).dictionary_encode()
    column = column.combine_chunks()
    return np.array(column.dictionary.cast(arrow.large_string()).to_pylist(), object).take(column.indices.to_numpy())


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
