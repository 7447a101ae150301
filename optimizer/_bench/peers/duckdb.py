"""DuckDB: one join and aggregate over coordinate tables. Every name in the SQL is a letter and a counter."""

from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.task import Prepared, Task, is_all_ones


class _Database:
    """One for a process, in which an array becomes a table once."""

    def __init__(self) -> None:
        import duckdb
        import pandas

        # Without a folder to spill to, a join that is too large meets the memory cap instead of filling the disk.
        self.connection = duckdb.connect(config={"temp_directory": ""})
        self.connection.execute("SET enable_progress_bar = false")
        self._frame = pandas.DataFrame
        self._tables: dict[int, tuple[str, bool, Any]] = {}  # by the id of an array, which is kept alive

    def table(self, array: Any) -> tuple[str, bool]:
        """Its name, and whether every value is 1."""
        if id(array) not in self._tables:
            listed, name = sp.coo_array(array), f"t{len(self._tables)}"
            columns = {f"c{axis}": column for axis, column in enumerate(listed.coords)} | {"v": listed.data}
            self.connection.from_df(self._frame(columns)).create(name)
            self._tables[id(array)] = name, is_all_ones(listed), array
        return self._tables[id(array)][:2]


load = cache(_Database)


def prepare(task: Task) -> Prepared | None:
    if task.is_dense or not all(task.terms) or any(array.dtype.kind == "c" for array in task.arrays):
        return None
    database = load()
    sources, factors, conditions = [], [], ["true"]
    bound: dict[str, str] = {}
    for number, (term, (table, ones)) in enumerate(zip(task.terms, map(database.table, task.arrays), strict=True)):
        sources.append(f"{table} x{number}")
        factors += [] if ones else [f"x{number}.v"]
        for axis, index in enumerate(term):
            if bound.setdefault(index, column := f"x{number}.c{axis}") != column:
                conditions.append(f"{bound[index]} = {column}")
    total = f"coalesce(sum({' * '.join(factors)}), 0)" if factors else "count(*)"
    selected = [f"{bound[index]} AS o{axis}" for axis, index in enumerate(task.output)] + [f"{total} AS v"]
    sql = f"SELECT {', '.join(selected)} FROM {', '.join(sources)} WHERE {' AND '.join(conditions)} GROUP BY ALL"

    def export(table: dict[str, np.ndarray]) -> Any:
        *coordinates, values = table.values()
        return sp.coo_array((values, tuple(coordinates)), shape=task.shape) if coordinates else values[0]

    return Prepared(lambda: database.connection.execute(sql).fetchnumpy(), export, database.connection.interrupt)
