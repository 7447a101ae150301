"""einplan: a cost-based query optimizer for sparse and dense tensor algebra.

The names listed here are the public interface. Modules whose names start with an underscore are private.
"""

import typing as _typing

from optimizer._api.compare import Comparison, compare
from optimizer._api.einsum import analyze, compute, einsum
from optimizer._api.loading import load_operands
from optimizer._api.plan import Plan, plan
from optimizer._api.profile import Profile
from optimizer._api.tensor import Tensor, stats
from optimizer._errors import EinplanError
from optimizer._files import load, save
from optimizer._frontend.functions import abs, any, exp, log, max, maximum, min, minimum, sqrt, sum, tensordot
from optimizer._frontend.lazy import lazy, matmul, permute_dims
from optimizer._names.labelled import Labelled
from optimizer._stats.tensor_stats import TensorStats

if _typing.TYPE_CHECKING:
    from optimizer._interop import PathOptimizer
else:

    def __getattr__(name: str) -> type:
        # Its base class is opt_einsum's, which most users need not wait for.
        if name != "PathOptimizer":
            raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
        from optimizer._interop import PathOptimizer

        return PathOptimizer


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
    "lazy",
    "load",
    "load_operands",
    "log",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "permute_dims",
    "plan",
    "save",
    "sqrt",
    "stats",
    "sum",
    "tensordot",
]
