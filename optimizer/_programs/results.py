"""A program's values as the arrays that users expect, which share no memory with the operands or each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.export import export_sparse
from optimizer._formats.fibres import Level
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import SEMIRINGS, working_dtype
from optimizer._machine import require_bytes
from optimizer._programs.nodes import Use
from optimizer._programs.program import Program
from optimizer._programs.running import value_of
from optimizer._programs.values import Evaluator, Value


def exported(program: Program, outputs: Sequence[Use], values: Sequence[Any], output: str, pydata: bool) -> Any:
    results = []
    for number, (use, value) in enumerate(zip(outputs, values, strict=True)):
        sparse = program.sparse_results[number] if output == "auto" else output == "sparse" and bool(use.axes)
        shared = not use.node.args or any(use.node is earlier.node for earlier in outputs[:number])
        if not isinstance(value, Value):
            if sparse and not pydata and not shared and use.axes == use.node.whole.axes:
                results.append(value)
                continue
            value = value_of(value, use.node)
        results.append(_sparse(use, value, pydata) if sparse else _dense(use, value, shared))
    return tuple(results) if program.several else results[0]


def _dense(use: Use, value: Value, shared: bool) -> Any:
    array = Evaluator(require_bytes).densified(value)
    if not use.axes:
        return array[()]
    if shared and not value.operand.storage.tree:
        array = array.copy(order="K")
    return array.transpose([use.axes.index(position) for position in range(array.ndim)])


def _sparse(use: Use, value: Value, pydata: bool) -> Any:
    storage, levels = value.operand.storage, value.levels(use.axes)
    zero = SEMIRINGS[use.node.name].zero if use.node.op == "contract" else 0
    if not storage.tree or value.fill != zero:
        dense = np.asarray(_dense(use, value, shared=False))
        storage, levels = convert.sparsify(Storage(dense.shape, (), dense), zero), tuple(range(dense.ndim))
    elif use.node.op not in ("input", "contract"):
        storage = convert.sparsify(storage, zero)
    tree = tuple(level and Level(level.size, level.pos.copy(), level.crd.copy()) for level in storage.tree)
    own = Storage(storage.shape, tree, storage.values.astype(working_dtype(storage.values.dtype)))
    return export_sparse(own, tuple(map(levels.index, range(len(levels)))), zero, pydata)
