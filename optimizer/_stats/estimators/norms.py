"""LpBound (Zhang, Mayer, Abo Khamis, Olteanu and Suciu, SIGMOD 2025): a bound from norms of degrees.

For an entropy h of a tuple drawn from the join, an operand over V whose degrees on x have the p-norm
N satisfies `h(x)/p + h(V) - h(x) <= log N`. The largest h(kept) that all these allow bounds log(tuples).
With conditions on one variable, it is reached by a sum of step functions, one for each set of variables.
"""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._logical.query import Cells, mask_of
from optimizer._stats.degrees import NORM_POWERS
from optimizer._stats.estimators.chain import Chain
from optimizer._stats.estimators.subquery import Atom, SubqueryEstimator

# The program has 2**variables columns. Larger subqueries keep the chain bound.
_MOST_VARIABLES = 10
# So do those met after programs with this many coefficients in all, which take a few seconds.
_MOST_COEFFICIENTS = 10_000_000
_COEFFICIENTS_PER_CALL = 10_000
# Added to the logarithm, to stay above the solver's tolerance.
_MARGIN = 1e-6


class Norms(SubqueryEstimator):
    rough_type = Chain

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self._budget = _MOST_COEFFICIENTS

    def combine(self, rough: float, refined: float) -> float:
        return min(rough, refined)

    def distinct(self, atoms: Sequence[Atom], kept: frozenset[int]) -> float | None:
        from scipy.optimize import linprog

        variables = 1 + max(variable for atom in atoms for variable in atom.variables)
        if variables > _MOST_VARIABLES or self._budget < 0 or not all(atom.summary.nnz for atom in atoms):
            return None
        steps = np.arange(1, 1 << variables)

        def entropy(of: Sequence[int] | frozenset[int]) -> np.ndarray:
            return (steps & mask_of(tuple(of)) != 0).astype(float)

        limits: list[tuple[np.ndarray, float]] = []
        for summary, names in atoms:
            whole = entropy(names)
            limits.append((whole, summary.nnz))
            limits.extend((entropy([name]), size) for name, size in zip(names, summary.shape, strict=True))
            for name, degrees in zip(names, summary.degrees or (), strict=False):
                own = entropy([name])
                limits += [(own, degrees.distinct), (whole - own, degrees.largest)]
                limits.extend(
                    (own / p + whole - own, norm) for p, norm in zip(NORM_POWERS, degrees.norms, strict=False)
                )
            for (first, second), pair in summary.known_pairs.items():
                limits.append((entropy([names[first], names[second]]), pair.distinct))
        rows, counts = zip(*limits, strict=True)
        self._budget -= len(rows) * len(steps) + _COEFFICIENTS_PER_CALL
        solution = linprog(-entropy(kept), A_ub=np.array(rows), b_ub=[math.log(n) for n in counts])
        return math.exp(min(_MARGIN - solution.fun, 700)) if solution.success else None
