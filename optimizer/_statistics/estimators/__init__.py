"""The estimators. To add one, write a subclass of `Estimator` in a file here and list it below."""

from optimizer._statistics.estimators.base import Estimator
from optimizer._statistics.estimators.chain import Chain
from optimizer._statistics.estimators.norms import Norms
from optimizer._statistics.estimators.sampled import Sampled
from optimizer._statistics.estimators.sketch import Sketch
from optimizer._statistics.estimators.uniform import Uniform

# For each name: the estimator that guides the search, and the one that has the last word on the best plans.
ESTIMATORS: dict[str, tuple[type[Estimator], type[Estimator]]] = {
    "uniform": (Uniform, Uniform),
    "chain": (Chain, Chain),
    "norms": (Chain, Norms),
    "sketch": (Sketch, Sampled),
}
