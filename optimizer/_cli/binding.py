"""Binding a plain command line to a command's parameters.

Typer and pydantic, with which it checks arguments, take longer to import than NumPy. Most command lines hold nothing
that needs checking. Any other, and so every mistake, is left to Typer.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from optimizer._cli.declaring import Option, declared

_FOR_HELP = {"help", "metavar", "rich_help_panel"}
_WHOLE = re.compile(r"[0-9]{1,9}")


class _Flag(NamedTuple):
    parameter: str
    kind: Any
    switch: bool | None = None  # what it sets, if it takes no value


def bind(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The arguments that Typer would pass, but for the defaults, or None if it has to be asked."""
    if os.name == "nt":  # where Typer expands wildcards
        return None
    positional, flags = _parameters(command)
    bound: dict[str, Any] = {}
    bare, rest = [], iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            bare.append(word)
            continue
        name, equals, given = word.partition("=") if word.startswith("--") else (word, "", "")
        if (flag := flags.get(name)) is None:
            return None
        if flag.switch is not None and not equals:
            bound[flag.parameter] = flag.switch
        elif flag.switch is not None or not (value := given if equals else next(rest, "")):
            return None
        elif flag.kind == str | None:
            bound[flag.parameter] = value
        elif flag.kind == list[str] | None:
            bound.setdefault(flag.parameter, []).append(value)
        elif flag.kind == int | None and _WHOLE.fullmatch(value):
            bound[flag.parameter] = int(value)
        else:
            return None
    for parameter, kind in positional.items():
        if not bare:
            return None
        bound[parameter], bare = (bare[0], bare[1:]) if kind is str else (bare, [])
    return None if bare else bound


def _parameters(command: Callable[..., None]) -> tuple[dict[str, Any], dict[str, _Flag]]:
    """The type of each argument, and the flags that ask for no checks, by their spellings."""
    positional, flags = {}, dict[str, _Flag]()
    for parameter, kind, declaration in declared(command):
        name, spellings = parameter.name, declaration.spellings
        if not isinstance(declaration, Option):
            positional[name] = kind
        elif declaration.settings.keys() <= _FOR_HELP:
            is_switch, dashed = kind in (bool, bool | None), name.replace("_", "-")
            flags |= dict.fromkeys(spellings or [f"--{dashed}"], _Flag(name, kind, is_switch or None))
            if is_switch and not spellings:
                flags[f"--no-{dashed}"] = _Flag(name, kind, False)
    return positional, flags
