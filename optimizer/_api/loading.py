"""`load_operands`, for an einsum or a program."""

import os
from typing import Any

from optimizer._files import loading
from optimizer._frontend.indices import indices_of
from optimizer._frontend.text import is_program, parse_program


def load_operands(
    subscripts: str, *paths: str | os.PathLike[str], **options: Any
) -> tuple[list[Any], dict[str, list[str]]]:
    if not is_program(subscripts):
        return loading.load_operands(subscripts, *paths, **options)
    parse_program(subscripts).check_count(len(paths))
    indices = indices_of(subscripts)
    arrays, names = loading.load_operands(",".join(indices.operands), *paths, **options)
    return arrays, {label: names[letter] for label, letter in indices.letters.items() if letter in names}


load_operands.__doc__ = loading.load_operands.__doc__
