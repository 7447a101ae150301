"""Models on a joined table `X`, which each program writes out in full. A prediction is made for each of its rows."""

from functools import partial
from typing import Any

from optimizer import einsum

STAR = "let X[i,j] = sum[s,p,o,c] L[i,s,p,o,c] * (S[s,j] + P[p,j] + O[o,j] + C[c,j])"
SELF = "let X[a,b,j] = sum[s,t,p] L[a,s,p] * L[b,t,p] * (S[s,j] + S[t,j] + P[p,j])"
# Most pairs (a, b) are no row of the self join, so they get no prediction.
ROWS = "let J[a,b] = sum[s,t,p] L[a,s,p] * L[b,t,p]"
NETWORK = """
let H[{0},k] = maximum(sum[j] X[{0},j] * U[j,k], 0)
let G[{0},l] = maximum(sum[k] H[{0},k] * V[k,l], 0)
let y[{0}] = sum[l] G[{0},l] * w[l]
"""


def run(statements: list[str], *operands: Any, **options: Any) -> Any:
    return einsum("\n".join(statements), *operands, **options)


star_linear = partial(run, [STAR, "y[i] = sum[j] X[i,j] * w[j]"])
star_logistic = partial(run, [STAR, "q[i] = 1 / (1 + exp(-sum[j] X[i,j] * w[j]))"])
star_covariance = partial(run, [STAR, "G[j,k] = sum[i] X[i,j] * X[i,k]"])
star_network = partial(run, [STAR, NETWORK.format("i"), "q[i] = 1 / (1 + exp(-y[i]))"])
self_linear = partial(run, [SELF, "y[a,b] = sum[j] X[a,b,j] * w[j]"])
self_logistic = partial(run, [SELF, ROWS, "q[a,b] = J[a,b] / (1 + exp(-sum[j] X[a,b,j] * w[j]))"])
self_covariance = partial(run, [SELF, "G[j,k] = sum[a,b] X[a,b,j] * X[a,b,k]"])
self_network = partial(run, [SELF, ROWS, NETWORK.format("a,b"), "q[a,b] = J[a,b] / (1 + exp(-y[a,b]))"])
