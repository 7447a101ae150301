"""The `einplan` command."""

import warnings
from typing import Annotated, Any

import typer

from optimizer._cli import bench, calibrate, queries, serve
from optimizer._errors import EinplanError

app = typer.Typer(
    help="Plan and run einsums over sparse and dense tensors.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (
    queries.plan,
    queries.run,
    queries.compare,
    queries.stats,
    bench.bench,
    calibrate.calibrate,
    serve.serve,
    serve.check,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"einplan {version('einplan')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"note: {message}", err=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="einplan")
    except (EinplanError, MemoryError) as error:
        typer.echo(f"error: {str(error) or 'the machine ran out of memory'}", err=True)
        raise SystemExit(2) from None
