"""`einplan cache`."""

from json import dumps
from typing import Annotated

from optimizer._cli import flags
from optimizer._cli.declaring import Option
from optimizer._cli.printing import echo
from optimizer._errors import FileAccessError


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete the kernels. The calibration stays.")] = False,
    json: flags.Json = False,
) -> None:
    """Show the cache of compiled kernels on disk, or empty it."""
    from optimizer._codegen import store
    from optimizer._machine import format_bytes

    if clear:
        before = {path for path, _ in store.entries()}
        store.shrink(0)
    entries, objection = store.entries(), store.objection()
    if clear and (left := before.intersection([path for path, _ in entries])):
        raise FileAccessError(
            f"{len(left)} of the kernels in {store.folder()} could not be deleted; check its permissions"
        )
    folder, size = str(store.folder()), sum([size for _, size in entries])
    if json:
        facts = {"folder": folder, "entries": len(entries), "bytes": size, "cap_bytes": store.MOST_BYTES}
        echo(dumps(facts | {"unused_because": objection}))
        return
    echo(f"folder    {folder}")
    echo(f"entries   {len(entries):,}")
    echo(f"size      {format_bytes(size)}")
    echo(f"cap       {format_bytes(store.MOST_BYTES)}")
    if objection:
        echo(f"not used  {objection}; EINPLAN_CACHE_DIR names another folder")
