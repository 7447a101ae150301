"""A run's connection to the Dask scheduler that `--cluster` names."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from server._problem import Problem

_CONNECT_SECONDS = 3


def connect(address: str | None) -> AbstractContextManager[Any]:
    """Gives None if there is no cluster. Each run connects anew, so the scheduler may restart between runs."""
    if address is None:
        return nullcontext()
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Problem(503, f"the Dask scheduler cannot be reached: {error}") from None
