"""FILE arguments: tensor files, statistics and built-in examples."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from optimizer._api.loading import for_each_operand
from optimizer._errors import EinplanError, FileAccessError, FileFormatError, OptionError
from optimizer._files.loading import load_one, load_together
from optimizer._files.options import Options
from optimizer._files.source import Source
from optimizer._formats.export import Style
from optimizer._frontend.indices import operand_names
from optimizer._stats.tensor_stats import TensorStats

_Value = TypeVar("_Value")
_EXAMPLE = "example:"
# Real graphs that ship with networkx.
EXAMPLES = {"les-miserables": "les_miserables_graph", "karate": "karate_club_graph"}
_NAMED = re.compile(r"([A-Za-z_][A-Za-z_0-9]*)=(.+)", re.DOTALL)
# Standard input or output, after any format.
STANDARD = re.compile(r"(?:([a-z.]+):)?-")


def files_of(subscripts: str, arguments: Sequence[str]) -> Sequence[str]:
    """One for each operand. An argument is NAME=FILE only if no file is called that."""
    named = [None if os.path.lexists(argument) else _NAMED.fullmatch(argument) for argument in arguments]
    if not any(named):
        return for_each_operand(subscripts, arguments)
    by_name = {found[1]: found[2] for found in named if found}
    if len(by_name) < len(arguments):
        wanted = ", ".join(operand_names(subscripts))
        raise OptionError(f"give each operand once as NAME=FILE, or all of them by position; the operands are {wanted}")
    return for_each_operand(subscripts, [by_name])


def read_operands(subscripts: str, files: Sequence[str], options: dict[str, Any], style: Style = "lean") -> list[Any]:
    """`files` has one for each operand."""
    columns = _columns(options["columns"], list(zip(operand_names(subscripts), files, strict=True)))
    special = {file: _special(file) for file in dict.fromkeys(files) if not _is_tensor_file(file)}
    operands = [
        special[file] if file in special else _source(file, options | {"mapped": True, "columns": own})
        for file, own in zip(files, columns, strict=True)
    ]
    return load_together(subscripts, operands, style)[0]


def read_one(file: str, options: dict[str, Any]) -> Any:
    if not _is_tensor_file(file):
        return _special(file)
    source = _source(file, options | {"columns": _columns(options["columns"], [(file, file)])[0]})
    source.order = None if source.options.shape is None else len(source.options.shape)
    return load_one(source, labels=True)


def _columns(flags: Sequence[str], operands: Sequence[tuple[str, str]]) -> list[list[str] | None]:
    """For each operand, which is a name and a file."""
    known = list(dict.fromkeys([word for operand in operands for word in operand]))
    given: dict[str | None, list[str]] = {}
    for flag in flags:
        whose = next((word for word in known if flag.startswith(f"{word}=")), None)
        if whose is None and "=" in flag.partition(",")[0]:
            raise OptionError(f"--columns {flag} is for no operand or file; those are {', '.join(known)}")
        if whose in given:
            raise OptionError(f"--columns is given twice for {whose or 'every table'}; write NAME=A,B,C for each")
        given[whose] = flag.removeprefix(f"{whose}=").split(",")
    return [given.get(name) or given.get(file) or given.get(None) for name, file in operands]


def _source(file: str, options: dict[str, Any]) -> Source:
    if standard := STANDARD.fullmatch(file):
        chosen = replace(Options(**options), format=standard[1] or options["format"] or "csv")
        return Source(Path("standard input"), chosen, piped=True)
    return Source(Path(file), Options(**options))


def _special(file: str) -> Any:
    if not file.startswith(_EXAMPLE):
        return read_json(file, TensorStats.from_json)
    if (name := file.removeprefix(_EXAMPLE)) not in EXAMPLES:
        raise OptionError(f"there is no {file}; the examples are {', '.join(_EXAMPLE + known for known in EXAMPLES)}")
    import networkx

    return networkx.to_scipy_sparse_array(getattr(networkx, EXAMPLES[name])(), weight=None, dtype="int64")


def read_json(file: str | Path, from_json: Callable[[bytes], _Value]) -> _Value:
    try:
        return from_json(Path(file).read_bytes())
    except OSError as error:
        raise FileAccessError(f"{file}: {error.strerror}") from None
    except EinplanError as error:
        raise FileFormatError(f"{file}: {error}") from None


def is_statistics(file: str) -> bool:
    return file.lower().endswith(".json")


def _is_tensor_file(file: str) -> bool:
    return not file.startswith(_EXAMPLE) and not is_statistics(file)
