"""einplan: a cost-based query optimizer for sparse and dense tensor algebra.

The names listed here are the public interface. Modules whose names start with an underscore are private.
"""

from optimizer._api.compare import Comparison, compare
from optimizer._api.einsum import analyze, einsum
from optimizer._api.plan import Plan, plan
from optimizer._api.profile import Profile
from optimizer._api.tensor import Tensor, stats
from optimizer._errors import EinplanError
from optimizer._files import load, load_operands, save
from optimizer._statistics.tensor_stats import TensorStats

__all__ = [
    "Comparison",
    "EinplanError",
    "Plan",
    "Profile",
    "Tensor",
    "TensorStats",
    "analyze",
    "compare",
    "einsum",
    "load",
    "load_operands",
    "plan",
    "save",
    "stats",
]
