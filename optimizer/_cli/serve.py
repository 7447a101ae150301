"""`einplan serve` and `einplan check`."""

import os
import pkgutil
from pathlib import Path
from typing import Annotated, Any

from optimizer._cli.declaring import Argument, Option
from optimizer._cli.printing import echo
from optimizer._machine import total_bytes


def _setting(variable: str, help: str, *flags: str, **checks: Any) -> Any:
    return Option(*flags, envvar=f"EINPLAN_{variable}", help=help, **checks)


def serve(
    host: Annotated[str, _setting("HOST", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _setting("PORT", "0 takes any free port.", min=0, max=65535)] = 8000,
    data_dir: Annotated[Path, _setting("DATA_DIR", "Where tensors and jobs are kept.")] = Path("einplan-data"),
    workers: Annotated[int, _setting("WORKERS", "Processes that run plans.", min=1)] = 2,
    cluster: Annotated[str | None, _setting("CLUSTER", "Run on the Dask scheduler at this address.")] = None,
    max_seconds: Annotated[float, _setting("MAX_SECONDS", "Time for one run, plan or parse.", min=0.1)] = 600,
    memory_limit_bytes: Annotated[
        int | None, _setting("MEMORY_LIMIT_BYTES", "Memory for one worker; by default, its share.", min=1)
    ] = None,
    max_queue: Annotated[int, _setting("MAX_QUEUE", "Requests and jobs that may wait for a worker.", min=0)] = 64,
    max_operands: Annotated[int, _setting("MAX_OPERANDS", "Tensors in one request.", min=1)] = 1000,
    max_body_bytes: Annotated[int, _setting("MAX_BODY_BYTES", "Size of a JSON body.", min=1)] = 8 << 20,
    max_upload_bytes: Annotated[int, _setting("MAX_UPLOAD_BYTES", "Size of an uploaded file.", min=1)] = 2 << 30,
    max_unpacked_bytes: Annotated[int, _setting("MAX_UNPACKED_BYTES", "Size of a file, unpacked.", min=1)] = 4 << 30,
    max_stored_bytes: Annotated[int, _setting("MAX_STORED_BYTES", "Size of all stored tensors.", min=1)] = 32 << 30,
    grace_seconds: Annotated[int, _setting("GRACE_SECONDS", "Time for work to finish at shutdown.", min=0)] = 8,
    allow_host: Annotated[
        list[str] | None, _setting("ALLOW_HOST", "A host name to answer to when there is no token.")
    ] = None,
    no_auth: Annotated[bool, _setting("NO_AUTH", "Listen beyond loopback without a token.", "--no-auth")] = False,
) -> None:
    """Serve plans, runs and comparisons over HTTP. Set EINPLAN_TOKEN to require a bearer token."""
    # A token that was read from a file often ends in a line break, which no header can carry.
    settings = locals() | {"token": token.strip() if (token := os.environ.get("EINPLAN_TOKEN")) else token}
    # By name, because the library does not import the server.
    pkgutil.resolve_name("server._app:serve")(**settings, machine_bytes=total_bytes())


def check(
    data_dir: Annotated[Path, Argument(envvar="EINPLAN_DATA_DIR", help="A server's data folder.")] = Path(
        "einplan-data"
    ),
    rebuild: Annotated[bool, Option("--rebuild", help="Make the catalog name every tensor that is there.")] = False,
) -> None:
    """Check every tensor in the data folder of a server that is not running. Nothing is deleted."""
    if not pkgutil.resolve_name("server._check:check")(data_dir, rebuild, echo):
        raise SystemExit(1)
