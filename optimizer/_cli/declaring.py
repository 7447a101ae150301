"""Typer's `Argument` and `Option` as plain records, so that a command can be declared without importing Typer."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_args


class Argument:
    def __init__(self, *spellings: str, **settings: Any) -> None:
        self.spellings, self.settings = spellings, settings


class Option(Argument):
    pass


def declared(command: Callable[..., None]) -> Iterator[tuple[inspect.Parameter, Any, Argument]]:
    """Each parameter, with its type and its declaration."""
    for parameter in inspect.signature(command).parameters.values():
        kind, declaration = get_args(parameter.annotation)
        yield parameter, kind, declaration
