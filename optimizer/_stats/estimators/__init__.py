"""The estimators. To add one, write a subclass of `Estimator` in a file here and list it below."""

from optimizer._stats.estimators.base import Estimator
from optimizer._stats.estimators.chain import Chain
from optimizer._stats.estimators.norms import Norms
from optimizer._stats.estimators.sampled import Sampled
from optimizer._stats.estimators.sketch import Sketch
from optimizer._stats.estimators.uniform import Uniform

# For each name: the estimator that guides the search, and the one that has the last word on the best plans.
ESTIMATORS: dict[str, tuple[type[Estimator], type[Estimator]]] = {
    "uniform": (Uniform, Uniform),
    "chain": (Chain, Chain),
    "norms": (Chain, Norms),
    "sketch": (Sketch, Sampled),
}
