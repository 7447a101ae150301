"""A Dask client's workers, as far as placing pieces and tasks on them needs."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from optimizer._errors import ClusterError, OptionError
from optimizer._tensors.operand import Operand

_CONNECTING_SECONDS = 10
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.1


def is_client(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("distributed"), "Client", ()))


def check_client(client: Any) -> None:
    if not is_client(client) or client.asynchronous:
        raise OptionError(f"client must be a dask.distributed.Client that is not asynchronous, not {client!r}")
    if client.status in ("closing", "closed"):
        raise ClusterError("the Dask client is closed")


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise OptionError("a cluster needs Dask: install einplan with its `dask` extra") from None
    try:
        return Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (TypeError, RuntimeError) as error:  # how Dask reports an address that needs TLS, or forbids it
        raise ClusterError(f"cannot connect to {address}: {error}; set Dask's TLS configuration to match") from None
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address}: {error}") from None


@contextmanager
def loopback_client(workers: int) -> Iterator[Any]:
    """A cluster of one-thread processes on this machine, for benchmarks and tests."""
    from distributed import Client, LocalCluster

    addresses: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves HTTP even with no dashboard, and would do so on every interface.
    addresses["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **addresses) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Workers:
    """Those that the cluster has now."""

    def __init__(self, client: Any) -> None:
        check_client(client)
        self.client = client
        self._made: WeakSet[Any] = WeakSet()
        self.recount()

    def recount(self) -> None:
        """A worker that is paused for lack of memory takes neither pieces nor tasks."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            if listed := {address: worker for address, worker in workers.items() if worker["status"] == "running"}:
                break
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the Dask cluster has had no running worker for {_PATIENCE_SECONDS} seconds; "
                    "it has none, or they are paused for lack of memory"
                )
            time.sleep(_POLL_SECONDS)
        self.count = len(listed)
        self._seats = [address for address in sorted(listed) for _ in range(listed[address]["nthreads"])]
        self.threads = len(self._seats)
        self.widest = max([worker["nthreads"] for worker in listed.values()])
        self.thread_bytes = min([(x["memory_limit"] or math.inf) / x["nthreads"] for x in listed.values()])

    def owner(self, number: int, count: int) -> str:
        """Each worker takes a run of neighbours, which are the likeliest to share pieces."""
        return self._seats[number * self.threads // count]

    def send(self, value: object, owner: str) -> Any:
        """Fails with a closed connection or a timeout if the owner has just died."""
        from distributed.comm import CommClosedError

        try:
            (future,) = self.client.scatter([value], workers=[owner], hash=False, timeout=2)
        except KeyError:  # the scheduler has already forgotten it
            raise CommClosedError(f"the worker {owner} is gone") from None
        self._made.add(future)
        return future

    def resident(self, operand: Operand, owner: str) -> Any:
        """A whole operand stays on the workers for as long as it lives, with the layouts that they make of it."""
        if operand.resident is None:
            operand.resident = {}
        future = operand.resident.get(self.client.id)
        if future is None or future.status != "finished":
            # Workers in this process would hold the operand itself, and with it the future that keeps them holding it.
            twin = Operand(operand.storage, operand.order)
            twin.kept = operand.kept
            future = operand.resident[self.client.id] = self.send(twin, owner)
        return future

    def submit(self, name: str, task: Callable[..., Any], inputs: list[Any], owner: str | None = None) -> Any:
        """Dask may move the task from its owner, and does if the owner dies."""
        where = {} if owner is None else {"workers": [owner], "allow_other_workers": True}
        future = self.client.submit(task, *inputs, key=f"einplan_{name}-{os.urandom(16).hex()}", **where)
        self._made.add(future)
        return future

    def fetch(self, future: Any) -> Any:
        """Going round the scheduler saves copies, but only a local cluster's workers are sure to be within reach."""
        from distributed import LocalCluster

        direct = self.client.direct_to_workers
        if direct is None and isinstance(self.client.cluster, LocalCluster):
            direct = True
        return self.client.gather(future, direct=direct)

    def abandon(self) -> None:
        """Dask drops what no future refers to, but a traceback can keep futures alive for ever."""
        for future in list(self._made):
            future.release()
