"""TPC-H as tensors, after the experiments of Galley (arXiv 2408.14706). `tpchgen-cli` writes the tables.

`L` is lineitem as a 0/1 tensor. A feature table has every column of the joined table, and entries only in its own.
"""

import subprocess
import sysconfig
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

# Each table's key, its numeric features and its categorical ones.
TABLES = {
    "supplier": ("s_suppkey", ["s_acctbal"], ["s_nationkey"]),
    "part": ("p_partkey", ["p_size", "p_retailprice"], ["p_mfgr", "p_brand", "p_container"]),
    "orders": ("o_orderkey", ["o_totalprice"], ["o_orderstatus", "o_orderpriority"]),
    "customer": ("c_custkey", ["c_acctbal"], ["c_nationkey", "c_mktsegment"]),
}
HIDDEN = 25


def read(names: list[str], thousandths: int) -> tuple[Any, list[Any]]:
    """Lineitem, with an axis for its rows and one for each of these tables, and the tables' features."""
    with TemporaryDirectory() as folder:
        command = [Path(sysconfig.get_path("scripts"), "tpchgen-cli"), "csv", f"--scale-factor={thousandths / 1000}"]
        subprocess.run([*command, f"--tables=lineitem,{','.join(names)}", f"--output-dir={folder}"], check=True)
        items = pd.read_csv(Path(folder, "lineitem.csv"), usecols=["l_suppkey", "l_partkey", "l_orderkey"])
        frames = {name: pd.read_csv(Path(folder, f"{name}.csv"), index_col=TABLES[name][0]) for name in names}
    if "orders" in frames:
        items["l_custkey"] = frames["orders"]["o_custkey"].loc[items["l_orderkey"]].to_numpy()
    rows = [frame.index.get_indexer(items["l" + frame.index.name[1:]]) for frame in frames.values()]
    coordinates = tuple(np.array([np.arange(len(items)), *rows], np.int32))
    L = sp.coo_array((np.ones(len(items)), coordinates), (len(items), *map(len, frames.values())))
    own = sp.block_diag([features(frame, *TABLES[name][1:]) for name, frame in frames.items()], "csr")
    ends = np.cumsum([0, *L.shape[1:]])
    return L, [own[start:stop] for start, stop in pairwise(ends)]


def features(frame: pd.DataFrame, numeric: list[str], categorical: list[str]) -> Any:
    standardised = (frame[numeric] - frame[numeric].mean()) / frame[numeric].std()
    return sp.csr_array(np.hstack([standardised, pd.get_dummies(frame[categorical], columns=categorical)], dtype=float))


def operands(names: list[str], layers: tuple[int, ...] | None, thousandths: int) -> tuple[Any, ...]:
    """With the weights of a model that has hidden layers of these sizes."""
    L, tables = read(names, thousandths)
    rng, sizes = np.random.default_rng(0), (tables[0].shape[1], *(layers or ()))
    shapes = [] if layers is None else [sizes[n : n + 2] for n in range(len(sizes))]
    return L, *tables, *(rng.standard_normal(shape) / 4 for shape in shapes)


star, pairs = partial(operands, list(TABLES)), partial(operands, ["supplier", "part"])
star_linear = star_logistic = partial(star, ())
star_covariance, star_network = partial(star, None), partial(star, (HIDDEN, HIDDEN))
self_linear = self_logistic = partial(pairs, ())
self_covariance, self_network = partial(pairs, None), partial(pairs, (HIDDEN, HIDDEN))
