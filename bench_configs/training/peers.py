"""The jobs in PyTorch, under autograd. Peer `a-b` of job `p` is the function `p_a_b`.

Each starts from the same NumPy and SciPy arrays as einplan, and keeps nothing between calls.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def differentiated(loss: Callable[..., Any], *parameters: np.ndarray) -> list[np.ndarray]:
    tensors = [torch.from_numpy(parameter).requires_grad_() for parameter in parameters]
    value = loss(*tensors)
    return [part.detach().numpy() for part in (value, *torch.autograd.grad(value, tensors))]


def csr(A: Any) -> Any:
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (A.indptr, A.indices, A.data)), A.shape)


def logistic(weights: np.ndarray, scores: Any) -> Any:
    return torch.from_numpy(weights) @ torch.log1p(torch.exp(-scores))


def rows_of(table: Any, positions: np.ndarray) -> Any:
    """`index_select` has a quicker backward pass than indexing."""
    return table.index_select(0, torch.from_numpy(positions).long())


def link_prediction_torch_gather(A: Any, U: np.ndarray, V: np.ndarray) -> list[np.ndarray]:
    rows = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    return differentiated(lambda U, V: logistic(A.data, (rows_of(U, rows) * rows_of(V, A.indices)).sum(1)), U, V)


def link_prediction_torch_sampled(A: Any, U: np.ndarray, V: np.ndarray) -> list[np.ndarray]:
    return differentiated(
        lambda U, V: logistic(A.data, torch.sparse.sampled_addmm(csr(A), U, V.T, beta=0).values()), U, V
    )


class Symmetric(torch.autograd.Function):
    """The product with a symmetric matrix, whose backward pass needs no transposition."""

    @staticmethod
    def forward(context: Any, A: Any, X: Any) -> Any:
        context.A = A
        return torch.sparse.mm(A, X, "sum")

    @staticmethod
    def backward(context: Any, cotangent: Any) -> Any:
        return None, torch.sparse.mm(context.A, cotangent, "sum")


def network(times: Callable[..., Any], A: Any, X: np.ndarray, labels: np.ndarray, *weights: np.ndarray) -> Any:
    graph, features, wanted = csr(A), torch.from_numpy(X), torch.from_numpy(labels)

    def loss(first: Any, second: Any) -> Any:
        scores = times(graph, torch.relu(times(graph, features @ first)) @ second)
        return torch.nn.functional.cross_entropy(scores, wanted)

    return differentiated(loss, *weights)


def gcn_torch(*operands: Any) -> list[np.ndarray]:
    return network(torch.matmul, *operands)


def gcn_torch_symmetric(*operands: Any) -> list[np.ndarray]:
    return network(Symmetric.apply, *operands)


def distmult_torch_gather(T: Any, E: np.ndarray, R: np.ndarray) -> list[np.ndarray]:
    heads, relations, tails = T.coords

    def loss(E: Any, R: Any) -> Any:
        return logistic(T.data, (rows_of(E, heads) * rows_of(R, relations) * rows_of(E, tails)).sum(1))

    return differentiated(loss, E, R)
