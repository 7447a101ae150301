"""The CP decomposition of a sparse tensor by alternating least squares."""

import numpy as np
import scipy.sparse

import optimizer


def cp_als(X: optimizer.Tensor, start: list[np.ndarray], sweeps: int) -> tuple[list[np.ndarray], float]:
    """The factors, and the fit: one less the residual's norm over the tensor's."""
    factors, modes, rank = list(start), range(X.ndim), X.ndim
    grams = [factor.T @ factor for factor in factors]
    for _ in range(sweeps):
        for mode in modes:
            others = [other for other in modes if other != mode]
            labelled = [item for other in others for item in (factors[other], [other, rank])]
            mttkrp = optimizer.einsum(X, modes, *labelled, [mode, rank])
            factors[mode] = mttkrp @ np.linalg.pinv(np.prod([grams[other] for other in others], axis=0), hermitian=True)
            grams[mode] = factors[mode].T @ factors[mode]
    norm = optimizer.compute((optimizer.lazy(X) ** 2).sum())
    residual = norm - 2 * np.vdot(mttkrp, factors[-1]) + np.prod(grams, axis=0).sum()
    return factors, 1 - np.sqrt(abs(residual) / norm)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    sparse_factors = [scipy.sparse.random_array((size, 3), density=0.2, rng=rng) for size in (60, 50, 40)]
    X = optimizer.Tensor(optimizer.einsum("ir,jr,kr->ijk", *sparse_factors))
    _, fit = cp_als(X, [rng.random((size, 6)) for size in X.shape], sweeps=30)
    print(f"{X}: fit {fit:.4f}")
    assert fit > 0.99
