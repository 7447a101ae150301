"""`load_operands`, for an einsum or a program."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optimizer._api.sources import in_order_of
from optimizer._errors import OptionError, SubscriptError
from optimizer._files.loading import load_together
from optimizer._files.options import Options
from optimizer._files.source import Source
from optimizer._frontend.indices import operand_names, orders_of
from optimizer._frontend.syntax import is_program, parse_program
from optimizer._names.numbering import Numbering

File = str | os.PathLike[str]


def load_operands(
    subscripts: str, *paths: File | Mapping[str, File], **options: Any
) -> tuple[list[Any], dict[str, list[str]]]:
    """Read the operands of an einsum or a program, so that they agree on the size and the names of each index.

    The paths may be one mapping from the operands' names, or one path that stands for them all. Takes the options of
    `load`, where `columns` may be such a mapping too. Returns the operands and, for each index that has names, the list
    of its names by position. A path that is given again yields the same object, if its shape and names agree.
    """
    files = for_each_operand(subscripts, paths)
    sources = [Source(Path(file), own) for file, own in zip(files, options_for_each(subscripts, options), strict=True)]
    loaded, indices, agreed = load_together(subscripts, sources, "scipy")
    names = {label: agreed[index].labels for label, index in indices.letters.items() if index in agreed}
    return [each.array for each in loaded], {
        label: list(own) for label, own in names.items() if isinstance(own, Numbering)
    }


def for_each_operand(subscripts: str, files: Sequence[Any]) -> Sequence[Any]:
    """They may be given by position, as one mapping from names, or as one for all operands, if those have one order."""
    wanted = operand_names(subscripts)
    files = in_order_of(wanted, files)
    if len(files) == 1 and len(set(orders_of(subscripts)) - {None}) <= 1:
        return [*files] * len(wanted)
    if is_program(subscripts):
        parse_program(subscripts).check_count(len(files))
    elif len(files) != len(wanted):
        raise SubscriptError(f"the subscripts name {len(wanted)} operand(s), but {len(files)} file(s) were given")
    return files


def options_for_each(subscripts: str, options: Mapping[str, Any]) -> list[Options]:
    known, wanted = [field.name for field in dataclasses.fields(Options)], operand_names(subscripts)
    if unknown := sorted(options.keys() - known):
        raise OptionError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    if not isinstance(columns := options.get("columns"), Mapping):
        return [Options(**options)] * len(wanted)
    own = in_order_of(wanted, [dict.fromkeys(wanted) | dict(columns)])
    return [Options(**{**options, "columns": each}) for each in own]
