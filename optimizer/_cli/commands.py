"""The list of commands, and the Typer application that parses them and prints their help."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from optimizer._cli.declaring import Option, declared

QUERIES = ("plan", "run", "compare", "stats")
# The module that has each command's function.
_MODULES = dict.fromkeys(QUERIES, "queries") | {
    "bench": "bench",
    "calibrate": "calibrate",
    "cache": "cache",
    "serve": "serve",
    "check": "serve",
}


def function_of(command: str) -> Callable[..., None]:
    return getattr(importlib.import_module(f"optimizer._cli.{_MODULES[command]}"), command)


def version_line() -> str:
    from importlib.metadata import version

    return f"einplan {version('einplan')}"


def typer_app(first_word: str = "") -> Any:
    """Typer builds a validator for each flag of each command, so it is given only the one that is named, if any is."""
    import typer

    app = typer.Typer(
        help="Plan and run einsums over sparse and dense tensors.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    for command in [first_word] if first_word in _MODULES else _MODULES:
        app.command()(_for_typer(function_of(command)))

    def show_version(asked: bool) -> None:
        if asked:
            typer.echo(version_line())
            raise typer.Exit

    @app.callback()
    def options(
        version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=show_version)] = False,
    ) -> None:
        pass

    return app


def _for_typer(command: Callable[..., None]) -> Callable[..., None]:
    import typer

    parameters = []
    for parameter, kind, declaration in declared(command):
        make = typer.Option if isinstance(declaration, Option) else typer.Argument
        typers = make(*declaration.spellings, **declaration.settings)
        parameters.append(parameter.replace(annotation=Annotated[kind, typers]))

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        command(**arguments)

    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call
