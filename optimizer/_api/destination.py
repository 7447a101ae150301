"""Where a result goes: to the caller, into their array, into a file, or to stay on a cluster."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from optimizer._api.alignment import Alignment
from optimizer._api.options import Options
from optimizer._api.tensor import tensor_of
from optimizer._errors import DTypeError, OptionError, ShapeError, choice
from optimizer._logical.program import Program
from optimizer._logical.semirings import numeric_dtype
from optimizer._names.labelled import Labelled, names_of
from optimizer._names.numbering import Numbering
from optimizer._runtime.blockwise import Block, blocks_of, fill, laid_out
from optimizer._runtime.call import Call
from optimizer._runtime.cluster.workers import is_client
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand

# Most calls use neither files nor a cluster, so those are imported where they are used.
if TYPE_CHECKING:
    from optimizer._files.target import Target
    from optimizer._runtime.cluster.running import ClusterRun


class Destination:
    def __init__(self, out: Any, order: Any = "K", casting: Any = "safe") -> None:
        self._out, self._casting = out, casting
        self._target = None if out is None or isinstance(out, np.ndarray) or is_client(out) else _target_of(out)
        self._order = choice("order", order.upper() if isinstance(order, str) else order or "K", ("C", "F", "A", "K"))
        self.dtype = numeric_dtype(out.dtype, "the type of out") if isinstance(out, np.ndarray) else None
        self.is_plain = out is None and self._order == "K"  # the caller takes the results as they come
        if self._target is not None:
            self._target.check()

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Destination":
        return cls(options.pop("out", None), options.pop("order", "K"), options.get("casting", "safe"))

    def applied_to(self, options: Options) -> Options:
        """A client that keeps the result also computes it."""
        if not is_client(self._out):
            return options
        if options.client not in (None, self._out):
            raise OptionError("out and client are two different Dask clients")
        return options._replace(client=self._out)

    def check(self, program: Program, options: Options) -> None:
        out = self._out
        if out is not None and program.several and not is_client(out):
            raise OptionError(f"out takes one result, but the program has {len(program.results)}")
        if isinstance(out, np.ndarray):
            ((shape, dtype),) = program.result_types()
            if program.query and options.output == "sparse":
                raise OptionError("out is a dense array, so it cannot be combined with output='sparse'")
            if out.shape != shape:
                raise ShapeError(f"out has the shape {out.shape}, but the result has {shape}")
            if not out.flags.writeable:
                raise ShapeError("out is read-only")
            if not np.can_cast(dtype, out.dtype, self._casting):
                raise DTypeError(f"the result cannot be cast from {dtype} to out's {out.dtype}")

    def deliver(
        self,
        call: Call,
        settings: Settings,
        operands: Sequence[Operand],
        recorder: Recorder | None,
        alignment: Alignment | None = None,
    ) -> Any:
        """Returns `out`, as NumPy does, unless that is None or a client."""
        if alignment and recorder:
            recorder.relabellings = alignment.relabellings
        if self._target is not None:
            from optimizer._files.saving import save_to

            names = names_of(alignment.results[0] if alignment else [None] * len(call.forms[0].shape))
            if not names or 0 in call.schedule.sizes:
                save_to(self._target, Labelled(_arrays(call, operands, settings, recorder), names))
            else:
                call.attempt(partial(_write, self._target, names), operands, settings, recorder)
            return self._out
        if alignment is None:
            return self._in_memory(call, settings, operands, recorder)
        outcome = self._in_memory(call, settings._replace(lean=True), operands, recorder)
        return outcome if outcome is self._out else alignment.labelled(outcome)

    def _in_memory(self, call: Call, settings: Settings, operands: Sequence[Operand], recorder: Recorder | None) -> Any:
        out = self._out
        if self.is_plain:
            return _arrays(call, operands, settings, recorder)
        if out is None:
            fortran = self._order == "F" or (
                self._order == "A" and all(o.is_fortran() for o in operands if len(o.shape) > 1)
            )
            return laid_out(_arrays, call, operands, settings, recorder, "F" if fortran else "C")
        if is_client(out):
            kept = tuple(
                map(tensor_of, call.attempt(lambda *run: _on_cluster(*run).kept(), operands, settings, recorder))
            )
            return kept if call.several else kept[0]
        fill(out, _arrays, call, operands, settings, recorder)
        return out


def _target_of(out: Any) -> "Target":
    from optimizer._files.target import Target

    if not isinstance(out, str | os.PathLike | Target):
        raise DTypeError(f"out must be a path, a NumPy array or a Dask client, not {type(out)}")
    return out if isinstance(out, Target) else Target(out)


def _on_cluster(call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> "ClusterRun":
    from optimizer._runtime.cluster.running import ClusterRun

    return ClusterRun(call, operands, settings, recorder)


def _write(
    target: "Target",
    names: Sequence[Numbering | None],
    call: Call,
    operands: Sequence[Operand],
    settings: Settings,
    recorder: Recorder | None,
) -> None:
    from optimizer._files.blockwise import save_blocks

    (form,) = call.forms
    target.check_fits(form.shape, names)
    sparse = form.sparse and target.kind != "npy"
    if not sparse:
        target.check_disk(math.prod(form.shape) * form.dtype.itemsize)
    blocks: Iterator[Block]
    if settings.client is None:
        blocks = blocks_of(call, operands, settings, recorder, sparse)
    else:
        blocks = _on_cluster(call, operands, settings, recorder).blocks(sparse)
    save_blocks(replace(target, zeros=form.zero != 0), form.shape, names, blocks)


def _arrays(call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> Any:
    if settings.client is None:
        return call.run(operands, settings, recorder)
    return call.attempt(lambda *run: _on_cluster(*run).arrays(), operands, settings, recorder)
