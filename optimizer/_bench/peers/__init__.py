"""The libraries that einplan is measured against. Each module imports its library only when asked to prepare."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from optimizer._bench.peers import dense, duckdb, fused_loop, graphblas, scipy, sparse_tensors
from optimizer._bench.peers.task import Prepared, Task


class Peer(NamedTuple):
    package: str
    prepare: Callable[[Task], Prepared | None]  # None if the library has no natural way to write the einsum
    compiles: bool = False  # so its first call is given more time
    by_default: bool = True

    @property
    def installed(self) -> bool:
        return find_spec(self.package) is not None


PEERS = {
    "scipy": Peer("scipy", scipy.prepare),
    "scipy-unfused": Peer("scipy", scipy.prepare_unfused, by_default=False),
    "graphblas": Peer("graphblas", graphblas.prepare),
    "duckdb": Peer("duckdb", duckdb.prepare),
    "sesum": Peer("sesum", sparse_tensors.prepare_sesum),
    "pyttb": Peer("pyttb", sparse_tensors.prepare_pyttb, compiles=True),
    "sparse": Peer("sparse", sparse_tensors.prepare_pydata, compiles=True),
    "numpy": Peer("numpy", dense.prepare_numpy),
    "opt_einsum": Peer("opt_einsum", dense.prepare_opt_einsum),
    "pytblis": Peer("pytblis", dense.prepare_tblis),
    "fused-loop": Peer("numba", fused_loop.prepare, compiles=True, by_default=False),
}
