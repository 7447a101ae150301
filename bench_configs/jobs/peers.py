"""The programs as a specialist would write them with libraries. Peer `a-b` of program `p` is the function `p_a_b`.

Each starts from the same NumPy and SciPy arrays as einplan, and keeps nothing between calls. The first word of a peer's
name is the package that is imported before the clock starts. Block sizes were among the fastest of a few that were
tried, on cores with 1 MB of L2 cache.
"""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import distance
from threadpoolctl import ThreadpoolController

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
POOL = ThreadPoolExecutor(CORES)
BLAS = ThreadpoolController()
CLIP = 10
SLOPE = 0.2
NEIGHBOURS = 5

JACCARD_ROWS = 256
GATHERED_ENTRIES = 4096
PRODUCT_ROWS = 256
TILE = 512
DISTANCE_ROWS = 128
PROJECTED_ROWS = 32_768
DEVIATION_ROWS = 1024
ASSIGNED_ROWS = 512
PARTITION_ROWS = 64


def blocks(size: int, step: int) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([*range(0, size, step), size])]


def on_threads(work: Callable[[slice], Any], size: int, step: int) -> list[Any]:
    """NumPy and SciPy release the GIL in their loops. BLAS gets one thread, since every core has a block already."""
    with BLAS.limit(limits=1):
        return list(POOL.map(work, blocks(size, step)))


def rows_of(X: Any, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and offsets of some rows of a CSR matrix."""
    offsets = X.indptr[rows.start : rows.stop + 1]
    entries = slice(offsets[0], offsets[-1])
    return X.data[entries], X.indices[entries], offsets - offsets[0]


def best_ratios(C: Any, own_degrees: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    lengths = np.diff(C.indptr)
    ratios = degrees.take(C.indices)
    ratios += np.repeat(own_degrees, lengths)
    ratios -= C.data
    np.divide(C.data, ratios, out=ratios)
    best, filled = np.zeros(len(lengths)), lengths > 0
    best[filled] = np.maximum.reduceat(ratios, C.indptr[:-1][filled])
    return best


def jaccard_scipy(A: Any) -> np.ndarray:
    degrees = A.sum(axis=1)
    return best_ratios(A @ A, degrees, degrees)


def jaccard_scipy_threads(A: Any) -> np.ndarray:
    degrees = A.sum(axis=1)
    parts = on_threads(lambda rows: best_ratios(A[rows] @ A, degrees[rows], degrees), A.shape[0], JACCARD_ROWS)
    return np.concatenate(parts)


def divergence(values: np.ndarray, model: np.ndarray, W: np.ndarray, H: np.ndarray) -> float:
    """`model` is `W @ H.T` at the stored entries. Its sum over all cells is a product of the factors' sums."""
    totals = [np.einsum("ir->r", factor) for factor in (W, H)]
    return np.einsum("e,e->", values, np.log(values / model)) - values.sum() + totals[0] @ totals[1]


def kl_divergence_numpy(X: Any, W: np.ndarray, H: np.ndarray) -> float:
    model = np.einsum("er,er->e", np.repeat(W, np.diff(X.indptr), axis=0), H.take(X.indices, axis=0))
    return divergence(X.data, model, W, H)


def kl_divergence_numpy_threads(X: Any, W: np.ndarray, H: np.ndarray) -> float:
    rows, model = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), np.empty(X.nnz)

    def gather(share: slice) -> None:
        own_rows, own_columns, own_model = rows[share], X.indices[share], model[share]
        for part in blocks(len(own_rows), GATHERED_ENTRIES):
            np.vecdot(W.take(own_rows[part], axis=0), H.take(own_columns[part], axis=0), out=own_model[part])

    on_threads(gather, X.nnz, X.nnz // CORES + 1)
    return divergence(X.data, model, W, H)


def kl_divergence_torch(X: Any, W: np.ndarray, H: np.ndarray) -> float:
    import torch

    offsets, columns, values, left, right = map(torch.from_numpy, (X.indptr, X.indices, X.data, W, H))
    with warnings.catch_warnings(action="ignore"):  # that its CSR tensors are in beta
        pattern = torch.sparse_csr_tensor(offsets, columns, values, X.shape, check_invariants=False)
    model = torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()
    return float(values @ torch.log(values / model) - values.sum() + left.sum(0) @ right.sum(0))


def best_inner_product_numpy(Q: np.ndarray) -> np.ndarray:
    return np.concatenate([(Q[rows] @ Q.T).max(axis=1) for rows in blocks(len(Q), PRODUCT_ROWS)])


def best_inner_product_numpy_threads(Q: np.ndarray) -> np.ndarray:
    """Tiles that stay in cache. The product is symmetric, so a tile above the diagonal serves its rows and columns."""

    def strip(rows: slice) -> np.ndarray:
        best = np.full(len(Q), -np.inf)
        for columns in blocks(len(Q), TILE)[rows.start // TILE :]:
            tile = Q[rows] @ Q[columns].T
            np.maximum(best[rows], tile.max(axis=1), out=best[rows])
            np.maximum(best[columns], tile.max(axis=0), out=best[columns])
        return best

    return np.max(on_threads(strip, len(Q), TILE), axis=0)


def best_inner_product_torch(Q: np.ndarray) -> np.ndarray:
    import torch

    points = torch.from_numpy(Q)
    return torch.cat([(part @ points.T).amax(dim=1) for part in points.split(PRODUCT_ROWS)]).numpy()


def manhattan_scipy(P: np.ndarray) -> np.ndarray:
    return distance.cdist(P, P, "cityblock")


def manhattan_scipy_threads(P: np.ndarray) -> np.ndarray:
    """Each pair once, in strips that start at the diagonal."""
    result = np.empty((len(P), len(P)))

    def strip(rows: slice) -> None:
        found = distance.cdist(P[rows.start :], P[rows], "cityblock")
        result[rows.start :, rows], result[rows, rows.start :] = found, found.T

    on_threads(strip, len(P), DISTANCE_ROWS)
    return result


def manhattan_torch(P: np.ndarray) -> np.ndarray:
    import torch

    points = torch.from_numpy(P)
    return torch.cdist(points, points, p=1).numpy()


def manhattan_torch_pdist(P: np.ndarray) -> np.ndarray:
    """`pdist` takes each pair once, and `squareform` mirrors them."""
    import torch

    return distance.squareform(torch.pdist(torch.from_numpy(P), p=1).numpy())


def projected(X: Any, rows: slice, mean: np.ndarray, scale: np.ndarray, W: np.ndarray) -> np.ndarray:
    """What a row of zeros gives, plus a sparse correction for the stored entries."""
    values, columns, offsets = rows_of(X, rows)
    places, unstored = columns.astype(np.intp), np.minimum(-mean / scale, CLIP)
    corrections = values - mean.take(places)
    corrections /= scale.take(places)
    np.minimum(corrections, CLIP, out=corrections)
    corrections -= unstored.take(places)
    result = sp.csr_array((corrections, columns, offsets), shape=(len(offsets) - 1, X.shape[1])) @ W
    result += unstored @ W
    return result


def scale_clip_project_scipy(X: Any, mean: np.ndarray, scale: np.ndarray, W: np.ndarray) -> np.ndarray:
    return projected(X, slice(0, X.shape[0]), mean, scale, W)


def scale_clip_project_scipy_threads(X: Any, mean: np.ndarray, scale: np.ndarray, W: np.ndarray) -> np.ndarray:
    result = np.empty((X.shape[0], W.shape[1]))

    def fill(rows: slice) -> None:
        result[rows] = projected(X, rows, mean, scale, W)

    on_threads(fill, X.shape[0], PROJECTED_ROWS)
    return result


def deviation_numpy(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return X.std(axis=0, mean=mean[None])


def deviation_numpy_threads(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """With the mean repeated for a whole block, each pointwise loop is one long run. BLAS adds up the columns."""
    means, ones = np.tile(mean, (DEVIATION_ROWS, 1)), np.ones(DEVIATION_ROWS, X.dtype)

    def squares(share: slice) -> np.ndarray:
        own, buffer, total = X[share], np.empty_like(means), np.zeros(X.shape[1])
        for rows in blocks(len(own), DEVIATION_ROWS):
            count = rows.stop - rows.start
            centred = np.subtract(own[rows], means[:count], out=buffer[:count])
            total += np.dot(ones[:count], np.square(centred, out=centred))
        return total

    return np.sqrt(np.sum(on_threads(squares, len(X), len(X) // CORES + 1), axis=0) / len(X))


def deviation_torch(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    import torch

    centre = torch.from_numpy(mean)
    total = sum((part - centre).square_().sum(dim=0) for part in torch.from_numpy(X).split(2 * DEVIATION_ROWS))
    return torch.sqrt(total / len(X)).numpy()


def attended(A: Any, features: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """One head."""
    lengths = np.diff(A.indptr)
    starts, some = A.indptr[:-1][lengths > 0], lengths[lengths > 0]
    scores = np.repeat(features @ own, lengths) + (features @ other).take(A.indices)
    np.maximum(scores, SLOPE * scores, out=scores)
    scores -= np.repeat(np.maximum.reduceat(scores, starts), some)
    np.exp(scores, out=scores)
    scores /= np.repeat(np.add.reduceat(scores, starts), some)
    return sp.csr_array((scores, A.indices, A.indptr), A.shape) @ features


def graph_attention_scipy(A: Any, H: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.stack([attended(A, H[:, head].copy(), own[head], other[head]) for head in range(len(own))], axis=1)


def graph_attention_scipy_threads(A: Any, H: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    result = np.empty_like(H)

    def fill(heads: slice) -> None:
        result[:, heads.start] = attended(A, H[:, heads.start].copy(), own[heads.start], other[heads.start])

    on_threads(fill, len(own), 1)
    return result


def neighbours_sparse_dot_topn(W: Any) -> tuple[np.ndarray, np.ndarray]:
    from sparse_dot_topn import sp_matmul_topn

    best = sp_matmul_topn(sp.csr_matrix(W), sp.csr_matrix(W.T), NEIGHBOURS, sort=True, n_threads=CORES)
    found = np.arange(NEIGHBOURS) < np.diff(best.indptr)[:, None]
    similarities, vertices = np.zeros(found.shape), np.full(found.shape, -1)
    similarities[found], vertices[found] = best.data, best.indices
    return similarities, vertices


def assigned(X: np.ndarray, doubled: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The square is multiplied out, and a point's own square is the same for every centre."""
    distances = X @ doubled
    distances += squares
    return distances.argmin(axis=1)


def nearest_centre_numpy(X: np.ndarray, C: np.ndarray) -> np.ndarray:
    terms = -2 * C.T, np.vecdot(C, C)
    return np.concatenate([assigned(X[rows], *terms) for rows in blocks(len(X), ASSIGNED_ROWS)])


def nearest_centre_numpy_threads(X: np.ndarray, C: np.ndarray) -> np.ndarray:
    terms = -2 * C.T, np.vecdot(C, C)
    return np.concatenate(on_threads(lambda rows: assigned(X[rows], *terms), len(X), ASSIGNED_ROWS))


def log_partition_torch(Q: np.ndarray) -> np.ndarray:
    import torch

    points = torch.from_numpy(Q)
    return torch.cat([torch.logsumexp(part @ points.T, dim=1) for part in points.split(PARTITION_ROWS)]).numpy()


def log_partition_numpy_threads(Q: np.ndarray) -> np.ndarray:
    def strip(rows: slice) -> np.ndarray:
        scores = Q[rows] @ Q.T
        largest = scores.max(axis=1)
        scores -= largest[:, None]
        return np.log(np.exp(scores, out=scores).sum(axis=1)) + largest

    return np.concatenate(on_threads(strip, len(Q), PARTITION_ROWS))
