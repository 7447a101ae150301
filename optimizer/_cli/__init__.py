"""The `einplan` command. A small job is mostly imports, so each is made only where it is needed."""

import errno
import os
import sys
import warnings
from typing import Any

from optimizer._cli.printing import echo
from optimizer._errors import EinplanError


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from optimizer._cli.commands import typer_app

    return typer_app()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    echo(f"note: {message}", stderr=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        _dispatch(sys.argv[1:])
    except (EinplanError, MemoryError) as error:
        echo(f"error: {str(error) or 'the machine ran out of memory'}", stderr=True)
        raise SystemExit(2) from None
    raise SystemExit(0)


def _dispatch(words: list[str]) -> None:
    from optimizer._cli.commands import QUERIES, function_of, typer_app, version_line

    if words == ["--version"]:
        echo(version_line())
        return
    if words and words[0] in QUERIES:
        from optimizer._cli.binding import bind
        from optimizer._cli.startup import import_engine

        if (arguments := bind(command := function_of(words[0]), words[1:])) is not None:
            import_engine()
            _call(command, arguments)
            return
    if "://" in os.environ.get("EINPLAN_PORT", ""):  # Kubernetes puts the address of a service named einplan there
        del os.environ["EINPLAN_PORT"]
    typer_app(*words[:1])(prog_name="einplan")


def _call(command: Any, arguments: dict[str, Any]) -> None:
    """It ends as it would under Typer."""
    try:
        command(**arguments)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except OSError as error:
        if error.errno != errno.EPIPE:
            raise
        # Or the last flush would fail as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
