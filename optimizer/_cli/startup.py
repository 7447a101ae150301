"""Shortening the imports of a process that runs one query. A library could not do this to its host."""

import atexit
import gc
import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

# NumPy imports these on first use, but SciPy's `from numpy import *` uses them all: two thirds of SciPy's import time.
_SELDOM_USED = ("f2py", "ma", "polynomial", "testing")


def import_engine() -> None:
    # All that an import makes stays, so the collector would scan it for nothing, again and again and at exit.
    gc.disable()
    try:
        _defer_parts_of_numpy()
        importlib.import_module("optimizer._api.einsum")
        importlib.import_module("optimizer._cli.inputs")
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


def _defer_parts_of_numpy() -> None:
    import numpy

    for name in _SELDOM_USED:
        if f"numpy.{name}" not in sys.modules:
            stand_in = ModuleType(f"numpy.{name}")
            vars(stand_in)["__getattr__"] = partial(_attribute_of, stand_in.__name__)
            setattr(numpy, name, stand_in)


def _attribute_of(module: str, name: str) -> Any:
    """The import puts the real module in the stand-in's place."""
    return getattr(importlib.import_module(module), name)
