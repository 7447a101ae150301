"""DuckDB: one join and aggregate over coordinate tables. Every name in the SQL is a letter and a counter."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.task import Prepared, Task, is_all_ones


def prepare(task: Task) -> Prepared | None:
    if task.is_dense or not all(task.terms) or any(array.dtype.kind == "c" for array in task.arrays):
        return None
    import duckdb
    import pandas

    # Without a folder to spill to, a join that is too large meets the memory cap instead of filling the disk.
    connection = duckdb.connect(config={"temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    names = (f"t{number}" for number in range(len(task.arrays)))

    def create(array: Any) -> tuple[str, bool]:
        listed, name = sp.coo_array(array), next(names)
        columns = {f"c{axis}": column for axis, column in enumerate(listed.coords)} | {"v": listed.data}
        connection.from_df(pandas.DataFrame(columns)).create(name)
        return name, is_all_ones(listed)

    sources, factors, conditions = [], [], ["true"]
    bound: dict[str, str] = {}
    for number, (term, (table, ones)) in enumerate(zip(task.terms, task.converted(create), strict=True)):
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

    return Prepared(lambda: connection.execute(sql).fetchnumpy(), export)
