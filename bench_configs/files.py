"""`optimizer.load` against the library parser for each text format, on seeded random entries.

`load` returns a checked CSR matrix, where the libraries return coordinates as listed. So each library is timed twice:
parsing alone, which the target is set against, and parsing and then building the same matrix.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

import optimizer
from optimizer._bench.timing import least_in_turns

ENTRIES = 10_000_000
ENTRIES_A_ROW = 20
REPEATS = 3
TARGET = 1.5


class File(NamedTuple):
    name: str
    path: Path
    library: str
    parse: Callable[[], Any]
    build: Callable[[Any], Any]


def measure(data: Path | None, entries: int = ENTRIES) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        return [_race(file) for file in _files(Path(folder), entries)]


def _files(folder: Path, entries: int) -> Iterator[File]:
    rng, size = np.random.default_rng(0), entries // ENTRIES_A_ROW
    shuffled = sp.coo_array((rng.random(entries), rng.integers(0, size, (2, entries))), shape=(size, size))
    by_rows = shuffled.tocsr().tocoo()

    for order, matrix in (("by rows", by_rows), ("by columns", by_rows.T), ("shuffled", shuffled)):
        scipy.io.mmwrite(path := folder / "matrix.mtx", matrix, symmetry="general")
        yield File(f"mtx, {order}", path, "mmread", partial(scipy.io.mmread, path, spmatrix=False), sp.csr_array)

    frame = pd.DataFrame({"row": by_rows.row, "col": by_rows.col, "value": by_rows.data})
    frame.to_csv(path := folder / "table.csv", index=False)
    yield File("csv, by rows", path, "read_csv", partial(pd.read_csv, path), _from_ids)

    (frame + np.array([1, 1, 0])).to_csv(path := folder / "tensor.tns", sep=" ", header=False, index=False)
    yield File("tns, by rows", path, "read_csv", partial(pd.read_csv, path, sep=" ", header=None), _from_ids)

    frame[["row", "col"]].to_csv(path := folder / "graph.txt", sep="\t", header=False, index=False)
    yield File("edges, by rows", path, "read_csv", partial(pd.read_csv, path, sep="\t", header=None), _from_ids)

    names = np.array([f"n{number}" for number in range(size)], object)
    frame.assign(row=names[by_rows.row], col=names[by_rows.col]).to_csv(path := folder / "named.csv", index=False)
    yield File("csv, with names", path, "read_csv", partial(pd.read_csv, path), _from_names)


def _from_ids(frame: pd.DataFrame) -> Any:
    rows, columns, *values = (column.to_numpy() for _, column in frame.items())
    return sp.csr_array((values[0] if values else np.ones(len(rows), np.int64), (rows, columns)))


def _from_names(frame: pd.DataFrame) -> Any:
    ids, _ = pd.factorize(pd.concat([frame["row"], frame["col"]]), sort=True)
    return sp.csr_array((frame["value"].to_numpy(), ids.reshape(2, -1)))


def _race(file: File) -> dict[str, Any]:
    calls = partial(optimizer.load, file.path), file.parse, lambda: file.build(file.parse())
    ours, parsing, building = least_in_turns(calls, REPEATS)
    loaded, built = calls[0](), calls[2]()
    if loaded.nnz != built.nnz or not np.allclose(loaded.data, built.data):
        raise RuntimeError(f"{file.name}: load and {file.library} disagree")
    return {
        "file": file.name,
        "entries": loaded.nnz,
        "load ms": 1e3 * ours,
        "library": file.library,
        "parse ms": 1e3 * parsing,
        "load/parse": ours / parsing,
        "target": TARGET,
        "met": ours <= TARGET * parsing,
        "parse and build ms": 1e3 * building,
        "load/(parse and build)": ours / building,
    }
