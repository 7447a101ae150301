"""The libraries that einplan is measured against. Each module imports its library only when asked to prepare."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from optimizer._bench.peers import dense, duckdb, fused_loop, graphblas, scipy, sparse_tensors, specialists
from optimizer._bench.peers.task import Prepared, Task


class Peer(NamedTuple):
    package: str
    prepare: Callable[[Task], Prepared | None]  # None if the library has no natural way to write the einsum
    compiles: bool = False  # so its first call is given more time
    by_default: bool = True
    initialise: Callable[[], object] = lambda: None

    @property
    def installed(self) -> bool:
        return find_spec(self.package) is not None

    def load(self) -> None:
        """Imports the library and initialises it, without computing anything."""
        self.initialise()
        import_module(self.package)


def _sesum(backend: str, **search: Any) -> Peer:
    return Peer("sesum", partial(dense.prepare_sesum, backend=backend, **search), by_default=False)


PEERS = {
    "scipy": Peer("scipy", scipy.prepare),
    "scipy-unfused": Peer("scipy", scipy.prepare_unfused, by_default=False),
    "graphblas": Peer("graphblas", graphblas.prepare, initialise=graphblas.load),
    "duckdb": Peer("duckdb", duckdb.prepare, initialise=duckdb.load),
    "sesum": Peer("sesum", sparse_tensors.prepare_sesum),
    "pyttb": Peer("pyttb", sparse_tensors.prepare_pyttb, compiles=True),
    "sparse": Peer("sparse", sparse_tensors.prepare_pydata, compiles=True),
    "numpy": Peer("numpy", dense.prepare_numpy),
    "opt_einsum": Peer("opt_einsum", dense.prepare_opt_einsum),
    "pytblis": Peer("pytblis", dense.prepare_tblis),
    "cotengra": Peer("cotengra", dense.prepare_cotengra, by_default=False, initialise=dense.load_cotengra),
    "sesum-dense": _sesum("dense"),
    "sesum-sparse": _sesum("sparse"),
    "sesum-dense-quick": _sesum("dense", max_repeats=1),
    "sesum-sparse-quick": _sesum("sparse", max_repeats=1),
    "mkl": Peer("sparse_dot_mkl", specialists.prepare_mkl, by_default=False, initialise=specialists.locate_mkl),
    "torch": Peer("torch", specialists.prepare_torch, by_default=False),
    "fused-loop": Peer("numba", fused_loop.prepare, compiles=True, by_default=False),
}
