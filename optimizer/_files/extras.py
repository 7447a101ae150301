"""The libraries that only some file formats need."""

import importlib
from typing import Any

from optimizer._errors import OptionError


def imported(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        library = module.partition(".")[0]
        raise OptionError(f"this format needs {library}: install einplan with its extra '{extra}'") from None
