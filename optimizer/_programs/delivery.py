"""Where a program's result goes: to the caller, into their array, or into a file."""

from typing import Any

import numpy as np

from optimizer._api.options import choice
from optimizer._api.writing import checked_path
from optimizer._errors import DTypeError, OptionError, ShapeError
from optimizer._files import save
from optimizer._programs.program import Program


class Destination:
    def __init__(self, out: Any, order: Any = "K", casting: Any = "safe") -> None:
        self._out = out if out is None or isinstance(out, np.ndarray) else checked_path(out)
        self._order = choice("order", order.upper() if isinstance(order, str) else order or "K", ("C", "F", "A", "K"))
        self._casting = casting

    def check(self, program: Program) -> None:
        out = self._out
        if out is not None and program.several:
            raise OptionError(f"out takes one result, but the program has {len(program.results)}")
        if isinstance(out, np.ndarray):
            number, axes = program.listing.outputs[0]
            record = program.listing.records[number]
            shape = tuple(record.sizes[axes.index(position)] for position in range(record.ndim))
            if out.shape != shape:
                raise ShapeError(f"out has the shape {out.shape}, but the result has {shape}")
            if not out.flags.writeable:
                raise ShapeError("out is read-only")
            if not np.can_cast(record.dtype, out.dtype, self._casting):
                raise DTypeError(f"the result cannot be cast from {record.dtype} to out's {out.dtype}")

    def deliver(self, result: Any) -> Any:
        if self._out is None:
            return tuple(map(self._laid_out, result)) if isinstance(result, tuple) else self._laid_out(result)
        if isinstance(self._out, np.ndarray):
            np.copyto(self._out, result.todense() if hasattr(result, "todense") else result, casting="unsafe")
        else:
            save(self._out, result)
        return self._out

    def _laid_out(self, result: Any) -> Any:
        return np.asarray(result, order=self._order) if isinstance(result, np.ndarray) else result
