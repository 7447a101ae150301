"""einplan: a cost-based query optimizer for sparse and dense tensor algebra.

The names listed here are the public interface. Modules whose names start with an underscore are private.
"""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:
    from optimizer._api.compare import Comparison, compare
    from optimizer._api.einsum import analyze, compute, einsum
    from optimizer._api.loading import load_operands
    from optimizer._api.plan import Plan, plan
    from optimizer._api.profile import Profile
    from optimizer._api.tensor import Tensor, stats
    from optimizer._errors import EinplanError
    from optimizer._files import load, save
    from optimizer._frontend.elementwise import abs, exp, log, maximum, minimum, sqrt
    from optimizer._frontend.functions import any, logsumexp, max, min, softmax, sum, tensordot, top_k
    from optimizer._frontend.gradients import grad, jacobian, jvp
    from optimizer._frontend.lazy import lazy, matmul, permute_dims
    from optimizer._interop import PathOptimizer
    from optimizer._names.labelled import Labelled
    from optimizer._stats.tensor_stats import TensorStats

__all__ = [
    "Comparison",
    "EinplanError",
    "Labelled",
    "PathOptimizer",
    "Plan",
    "Profile",
    "Tensor",
    "TensorStats",
    "abs",
    "analyze",
    "any",
    "compare",
    "compute",
    "einsum",
    "exp",
    "grad",
    "jacobian",
    "jvp",
    "lazy",
    "load",
    "load_operands",
    "log",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "permute_dims",
    "plan",
    "save",
    "softmax",
    "sqrt",
    "stats",
    "sum",
    "tensordot",
    "top_k",
]

# Imported with the package, so that a first call does not wait for them.
_ENGINE = {
    "_api.einsum": "analyze compute einsum",
    "_api.plan": "Plan plan",
    "_api.profile": "Profile",
    "_api.tensor": "Tensor stats",
    "_errors": "EinplanError",
    "_frontend.elementwise": "abs exp log maximum minimum sqrt",
    "_frontend.functions": "any logsumexp max min softmax sum tensordot top_k",
    "_frontend.gradients": "grad jacobian jvp",
    "_frontend.lazy": "lazy matmul permute_dims",
    "_names.labelled": "Labelled",
    "_stats.tensor_stats": "TensorStats",
}
_ON_FIRST_USE = {
    "_api.compare": "Comparison compare",
    "_api.loading": "load_operands",
    "_files": "load save",
    "_interop": "PathOptimizer",
}
_HOMES = {name: module for module, names in (_ENGINE | _ON_FIRST_USE).items() for name in names.split()}


def _imported(name: str) -> _typing.Any:
    if name not in _HOMES:
        # The package is also the lazy arrays' namespace. A subpackage that is being imported is looked for here first.
        is_private = name.startswith("_") and name != "__array_api_version__"
        if is_private or name not in (namespace := _importlib.import_module("optimizer._frontend.namespace").NAMESPACE):
            raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
        return namespace[name]
    globals()[name] = value = getattr(_importlib.import_module(f"optimizer.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_importlib.import_module("optimizer._frontend.namespace").NAMESPACE})


def _import_engine() -> None:
    """The `einplan` command is spared this, since `--version` or `--help` needs none of it."""
    program = _sys.argv[0] if _sys.argv else ""
    if program == "-m":  # until the module is found, only the interpreter's own arguments name it
        program = _sys.orig_argv[-len(_sys.argv)]
    if _os.path.basename(program) not in ("einplan", "einplan.exe", "optimizer._cli"):
        for name in " ".join(_ENGINE.values()).split():
            _imported(name)
        for library in ("psutil", "threadpoolctl"):  # any large allocation or matrix product needs them
            _importlib.import_module(library)


if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _imported
_import_engine()
