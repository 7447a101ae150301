"""`load_operands`, for an einsum or a program."""

import os
from typing import Any

from optimizer._files import load_together
from optimizer._frontend.indices import indices_of
from optimizer._frontend.text import is_program, parse_program


def load_operands(
    subscripts: str, *paths: str | os.PathLike[str], **options: Any
) -> tuple[list[Any], dict[str, list[str]]]:
    """Read the operands of an einsum or a program, so that they agree on the size and the names of each index.

    Takes the options of `load`. Returns the operands and, for each index that has names, the list of its
    names by position. A path that is given again yields the same object, if its shape and names agree.
    """
    if not is_program(subscripts):
        return load_together(subscripts, *paths, **options)
    parse_program(subscripts).check_count(len(paths))
    indices = indices_of(subscripts)
    arrays, names = load_together(",".join(indices.operands), *paths, **options)
    return arrays, {label: names[letter] for label, letter in indices.letters.items() if letter in names}
