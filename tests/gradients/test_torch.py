"""`optimizer.torch`, and derivatives at kinks, ties and complex values against PyTorch's."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import compute, grad, lazy
from optimizer._formats import convert
from optimizer._logical.operators import OPERATORS
from optimizer._planner.planner import DECISIONS
from tests.arrays import densified

torch = pytest.importorskip("torch")
einsum = pytest.importorskip("optimizer.torch").einsum
pytestmark = pytest.mark.filterwarnings("ignore:Sparse ")
LAYOUTS = [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
ROWS = sorted({row.spelling for row in OPERATORS.values() if row.slopes and row.spelling})
POINTS = np.array([0.0, 0.0, 0.5, -0.5, 1.0, 2.0, -3.0, 0.25])


def assert_same_gradients(ours, theirs, *arrays):
    tensors = [torch.tensor(densified(array), requires_grad=True) for array in arrays]
    value, lazies = theirs(*tensors), list(map(lazy, arrays))
    weights = torch.randn(value.shape, dtype=value.dtype, generator=torch.Generator().manual_seed(0))
    expected = torch.autograd.grad(value, tensors, weights, materialize_grads=True)
    for found, wanted, array in zip(
        compute(grad(ours(*lazies), lazies, weights.numpy())), expected, arrays, strict=True
    ):
        wanted = wanted.numpy(force=True)
        if sp.issparse(array):
            wanted = np.where(array.toarray() != 0, wanted, 0)
        np.testing.assert_allclose(densified(found), wanted, 1e-12, 1e-14, strict=True)


@pytest.mark.parametrize("name", [*ROWS, "add", "subtract", "multiply", "divide", "negative"])
def test_each_operator_at_its_kinks_and_on_complex_values(name):
    ours, theirs = getattr(optimizer, name), getattr(torch, {"conjugate": "conj", "sign": "sgn"}.get(name, name))
    arrays = [POINTS, POINTS[[0, 2, 2, 4, 4, 7, 5, 6]]][: ours.__code__.co_argcount]
    if name in ("nextafter", "remainder", "atan2", "hypot"):  # PyTorch's releases differ where both are 0, or equal
        arrays = [arrays[0] + 0.1, arrays[1] + 0.3]
    if name == "acosh":
        arrays = [abs(POINTS) + 1]
    if name != "imag":
        assert_same_gradients(ours, theirs, *arrays)
    if name not in ("atan2", "copysign", "hypot", "logaddexp", "maximum", "minimum", "nextafter", "remainder"):
        assert_same_gradients(ours, theirs, *[array + 0.7j * array[::-1] + 0.1 + 0.2j for array in arrays])


TIES = np.array([[1.0, 3, 3, 0], [0, -1, 0, -2], [2, 2, 2, 2], [0, 0, 0, 0]])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: x.max(axis=1), lambda x: x.amax(1)),
        (lambda x: x.min(axis=0), lambda x: x.amin(0)),
        (lambda x: x.max(), lambda x: x.max()),
        (lambda x: (x + 1).min(axis=1), lambda x: (x + 1).amin(1)),
        (lambda x: np.clip(x, 0, 2), lambda x: x.clamp(0, 2)),
        (lambda x: np.sqrt(np.maximum(x - 0.5, 0)), lambda x: torch.maximum(x - 0.5, 0 * x.detach()).sqrt()),
        (lambda x: x.std(axis=1), lambda x: x.std(1, correction=0)),
        (lambda x: x.prod(axis=1), lambda x: x.prod(1)),
        (lambda x: np.cumprod(x, axis=1), lambda x: x.cumprod(1)),
        (lambda x: (x * (1 + 2j)).real + abs(x @ (x + 1j)), lambda x: (x * (1 + 2j)).real + abs((x + 0j) @ (x + 1j))),
    ],
)
def test_ties_and_zeros(ours, theirs, form):
    assert_same_gradients(ours, theirs, form(TIES))


def tensor(shape, layout=torch.strided, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    dense = torch.randn(shape, dtype=dtype, generator=generator)
    if layout != torch.strided:
        dense = (dense * (torch.rand(shape, generator=generator) < 0.6)).to_sparse(layout=layout)
    return dense.requires_grad_()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("subscripts", "shapes"), [("ij,jk->ik", [(3, 2)]), ("ij,ik,jk->ij", [(4, 2), (3, 2)]), ("ij,j,j->", [(3,), (3,)])]
)
def test_gradcheck(subscripts, shapes, layout):
    operands = [tensor((4, 3), layout), *[tensor(shape, seed=seed) for seed, shape in enumerate(shapes, 1)]]

    def function(*tensors):
        return einsum(subscripts, *tensors).to_dense()

    torch.testing.assert_close(function(*operands), torch.einsum(subscripts, *[x.to_dense() for x in operands]))
    assert torch.autograd.gradcheck(function, operands, masked=True)
    assert torch.autograd.gradgradcheck(lambda *dense: function(operands[0].detach(), *dense), operands[1:])
    (gradient,) = torch.autograd.grad(function(*operands).sum(), operands[0])
    assert gradient.layout == layout


@pytest.mark.parametrize("options", [{}, {"semiring": "log"}, {"semiring": "max_plus"}])
def test_gradgradcheck_through_a_sparse_tensors_values(options):
    indices = tensor((3, 3), torch.sparse_coo).indices()

    def function(values, x):
        A = torch.sparse_coo_tensor(indices, values, (3, 3))
        return einsum("ij,jk,k,i->", A, A, x, x, **options)

    operands = [tensor(indices.shape[1:], seed=1), tensor((3,), seed=2)]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(function, operands, nondet_tol=1e-12)  # a kernel may arrive between two calls, and round otherwise


def test_complex_values_and_the_interleaved_form():
    operands = [tensor((2, 3), dtype=torch.complex128), tensor((3, 3), dtype=torch.complex128, seed=1)]

    def function(x, y):
        return einsum(x.conj(), [0, 1], y, [1, 1], [0])

    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(function, operands, nondet_tol=1e-12)  # a kernel may arrive between two calls, and round otherwise


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_steps_keep_their_plans_and_layouts_and_see_updates_in_place(layout, monkeypatch):
    A, X = tensor((300, 200), layout), tensor((200, 8))
    sorts, arrange = [], convert.arrange
    monkeypatch.setattr(
        convert, "arrange", lambda x, order: sorts.append(x.tree and order != (0, 1)) or arrange(x, order)
    )
    for step in range(12):
        if step == 10:
            sorts.clear()
            plans = len(DECISIONS)
        found = torch.autograd.grad(einsum("ij,jk->ik", A, X).square().sum(), [A, X])
        dense = A.detach().to_dense()
        torch.testing.assert_close(found[1], 2 * dense.T @ dense @ X)
        torch.testing.assert_close(found[0].to_dense(), 2 * dense @ X @ X.T * (dense != 0))
        X.data.mul_(0.9)
        A.detach().values().numpy()[:] *= 1.1
    assert not any(sorts) and len(DECISIONS) == plans


def test_indices_that_are_rewritten_or_repeated():
    indices, values = torch.tensor([[0, 1, 1], [1, 0, 0]]), torch.tensor([1.0, 2, 4], requires_grad=True)
    A, x = torch.sparse_coo_tensor(indices, values, (2, 2)), torch.tensor([1.0, 10])
    assert einsum("ij,j->i", A, x).tolist() == [10, 6]
    assert torch.autograd.grad(einsum("ij,j->", A, x), values)[0].tolist() == [10, 1, 1]
    A._indices().numpy()[1, 2] = 1
    assert einsum("ij,j->i", A, x).tolist() == [10, 42]
    A._indices().numpy()[1, 2] = 2
    with pytest.raises(optimizer.EinplanError, match="damaged"):
        einsum("ij,j->i", A, x)


def test_values_are_not_copied():
    from optimizer.torch._tensors import from_torch

    for given in (tensor((50, 50)).T, tensor((50, 50), torch.sparse_csr), tensor((50, 50), torch.sparse_coo)):
        operand = from_torch(given, "it")
        values = operand if given.layout == torch.strided else operand._operand.storage.values
        assert values.ctypes.data == (given if given.layout == torch.strided else given.values()).data_ptr()


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        (torch.ones(2, device="meta"), "operand 1 is on the device meta"),
        (torch.ones(2, dtype=torch.bfloat16), "bfloat16"),
        (np.ones(2), "ndarray"),
        (torch.ones(2, 2).to_sparse(1), "dense axes"),
    ],
)
def test_what_it_cannot_take_is_named(operand, message):
    with pytest.raises(optimizer.EinplanError, match=message):
        einsum("i,...->", torch.ones(2), operand)


def test_the_library_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, optimizer; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("subscripts", ["ijk,kr->ijr", "ijk,ir->jk", "ijk,jr->ijk"])
def test_weights_that_start_at_zero_get_their_gradient(subscripts):
    A, W = tensor((4, 4, 4), torch.sparse_coo).detach(), torch.zeros(4, 2, dtype=torch.float64, requires_grad=True)
    found, expected = [
        torch.autograd.grad((y.to_dense() - 1).square().sum(), W)
        for y in (einsum(subscripts, A, W), torch.einsum(subscripts, A.to_dense(), W))
    ]
    torch.testing.assert_close(found, expected)


def test_an_entry_that_cancels_sends_its_cotangent_back():
    A, B = torch.tensor([[1.0, -1], [0, 2]]).to_sparse().requires_grad_(), torch.tensor([[1.0, 0], [1, 3]]).to_sparse()
    (found,) = torch.autograd.grad(einsum("ij,jk->ik", A, B).to_dense().sum(), A)
    assert found.to_dense().tolist() == [[1, 4], [0, 4]]
