"""The Array API's functions on lazy arrays, against NumPy's values and array-api-strict's signatures and types."""

import inspect
import warnings

import array_api_strict as strict
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer import compute, lazy
from tests.arrays import densified, random_sparse, small_values, to_format

xp = lazy(np.ones(1)).__array_namespace__()
GROUPS = ("elementwise", "statistical", "searching", "linear_algebra")
STANDARD = [
    name
    for name, function in vars(strict).items()
    if inspect.isfunction(function)
    and function.__module__ in [f"array_api_strict._{group}_functions" for group in GROUPS]
]
ELEMENTWISE = [name for name in STANDARD if "elementwise" in getattr(strict, name).__module__ and name != "clip"]
SHAPING = ["reshape", "broadcast_to", "expand_dims", "squeeze", "moveaxis", "concat", "stack", "tril", "triu"]
AWKWARD = [0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-9, -1e-30, 0.69, 0.7, 19, -21, 88, 1e30, np.inf, -np.inf, np.nan]
TYPES = ["bool", "int8", "uint8", "int64", "uint64", "float32", "float64", "complex64", "complex128"]


def assert_close(found, wanted, digits=8):
    found, wanted = densified(found), np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind in "fc":
        limits = np.finfo(wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=digits * limits.eps, atol=limits.tiny)
    else:
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", [name for name in STANDARD + SHAPING + ["all", "any"] if name != "nonzero"])
def test_signatures_take_what_the_standards_do(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (xp, strict))
    for place, parameter in enumerate(theirs.values()):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            assert list(ours.values())[place].kind is not parameter.KEYWORD_ONLY
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            assert ours[parameter.name].kind is not parameter.POSITIONAL_ONLY
            assert parameter.default in (parameter.empty, ours[parameter.name].default)


def samples(dtype):
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return np.array([0, 1, 2, 3, 7, 0, 5] + [-1, -6] * (kind == "i")).astype(dtype)
    return np.array(AWKWARD if kind == "f" else [0, 1, -2j, 0.5 + 2.5j, -3 - 1e-3j, 0], dtype)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions_have_numpys_values_and_the_standards_types(name):
    arity = len(inspect.signature(getattr(strict, name)).parameters)
    for dtype in TYPES:
        first = samples(dtype)
        arrays = [
            np.tile(first, (len(first), 1)),
            np.tile(
                abs(first) if name.endswith(("pow", "shift")) and first.dtype.kind == "i" else first, (len(first), 1)
            ).T,
        ][:arity]
        with warnings.catch_warnings(action="ignore"):
            try:
                wanted = getattr(np, name)(*arrays)
            except TypeError:
                with pytest.raises(optimizer.EinplanError):
                    getattr(xp, name)(*map(lazy, arrays))
                continue
            try:
                standard = np.asarray(getattr(strict, name)(*map(strict.asarray, arrays)))
                assert standard.dtype == wanted.dtype
            except TypeError:
                pass
        assert_close(compute(getattr(np, name)(*map(lazy, arrays)), backend="reference"), wanted)
        if dtype in ("int8", "float32", "float64") or name == "conj":
            assert_close(compute(getattr(xp, name)(*map(lazy, arrays)), backend="compiled"), wanted)
        if wanted.dtype != np.float16 and name not in ("multiply", "divide", "square"):
            arrays = [array + array.dtype.type(0) for array in arrays]  # -0.0 is not stored
            with warnings.catch_warnings(action="ignore"):
                wanted = getattr(np, name)(*arrays)
            assert_close(
                compute(getattr(xp, name)(*[lazy(sp.csr_array(x)) for x in arrays]), backend="reference"), wanted
            )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["expm1", "log1p", "tanh"])
def test_vector_routines_are_within_four_units_in_the_last_place(name, dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-0.999, 3, 20_000), 10 ** rng.uniform(-30, 1.9, 20_000)]).astype(dtype)
    wanted = getattr(np, name)(x.astype(np.longdouble))
    found = compute(getattr(xp, name)(lazy(x)), backend="compiled")
    assert (abs(found - wanted) / np.spacing(abs(wanted).astype(dtype))).max() <= 4


def random_operand(rng, dtypes=TYPES, least=0, sizes=(1, 2, 3, 4, 7)):
    """As a lazy array of any kind, which may be a map or a product, and as NumPy has it."""
    shape = rng.choice(sizes, rng.integers(least, 4)).tolist()
    array = small_values(rng, shape, str(rng.choice(dtypes)), rng.choice([0.2, 0.6, 1]))
    x = lazy(to_format(array, rng.choice(["dense", "fortran", "coo", "csc", "tensor"])))
    match rng.integers(6):
        case 0:
            return x + 2, array + 2
        case 1:
            return x.T, array.T
        case 2 if shape:
            other = small_values(rng, (shape[-1], 5), array.dtype.name, 0.5)
            return x @ to_format(other, rng.choice(["dense", "csr"])), array @ other
    return x, array


def run(rng, expression):
    """By a plan that has been through its JSON, or at once."""
    options = {
        "backend": "compiled" if rng.random() < 0.1 else "reference",
        "scheduler": rng.choice(["cost", "default"]),
    }
    if rng.random() < 0.7:
        return compute(expression, **options)
    plan = optimizer.plan(expression, **options)
    assert optimizer.Plan.from_json(plan.to_json()) == plan and plan.explain()
    return plan()


@pytest.mark.parametrize(
    "name", ["mean", "var", "std", "prod", "all", "any", "count_nonzero", "argmax", "argmin", "cumsum", "cumprod"]
)
@settings(max_examples=settings().max_examples * 2 // 5)
@given(st.integers(0, 2**32))
def test_reductions_equal_numpys(name, seed):
    rng = np.random.default_rng(seed)
    x, array = random_operand(rng)
    options = {"axis": None if not x.ndim or rng.random() < 0.3 else int(rng.integers(-x.ndim, x.ndim))}
    if not name.startswith("cum"):
        options["keepdims"] = rng.random() < 0.3
    if not name.startswith(("cum", "arg")) and rng.random() < 0.3:
        options["axis"] = tuple(rng.permutation(x.ndim)[:2].tolist())
    with warnings.catch_warnings(action="ignore"):
        wanted = np.asarray(getattr(np, name)(array, **options))
    found = densified(run(rng, getattr(np, name)(x, **options)))
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, wanted)
    elif np.isfinite(wanted).all():
        np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-6)


def random_move(rng, shape):
    ndim, axis = len(shape), int(rng.integers(-len(shape), len(shape)))
    ends = [[None if rng.random() < 0.3 else int(rng.integers(-n - 1, n + 2)) for _ in range(2)] for n in shape]
    key = [slice(*pair, rng.choice([None, 1, 2, -1, -3])) for pair in ends]
    key = tuple(
        int(rng.integers(-n, n)) if n and rng.random() < 0.25 else each for n, each in zip(shape, key, strict=True)
    )
    sizes, k = [*rng.permutation(shape).tolist(), 1], int(rng.integers(-3, 3))
    return rng.choice(
        [
            lambda x: x[key],
            lambda x: x[None, ..., key[-1]],
            lambda x: x.reshape(sizes),
            lambda x: x.reshape(-1) if 0 not in shape else x,
            lambda x: x.reshape(shape[0], -1) if 0 not in shape else x,
            lambda x: np.concatenate([x, x[..., ::-1] * 2, x], axis),
            lambda x: np.concatenate([x, np.ones(shape, np.int8)], axis),
            lambda x: np.stack([x, x * x], axis),
            lambda x: np.tril(x, k),
            lambda x: np.triu(x, k),
            lambda x: np.moveaxis(x, axis, 0),
            lambda x: np.squeeze(np.expand_dims(x, axis)),
            lambda x: np.broadcast_to(x, (2, *[3 if n == 1 else n for n in shape])),
            lambda x: np.flip(x, axis) + x,
            lambda x: x.sum(ndim - 1),
        ]
    )


@given(st.integers(0, 2**32))
def test_moves_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    x, array = random_operand(rng, least=1, sizes=(1, 2, 3, 4, 6) * 4 + (0,))
    for _ in range(rng.integers(1, 4)):
        if array.ndim:
            move = random_move(rng, array.shape)
            x, array = move(x), np.asarray(move(array))
    assert x.shape == array.shape
    assert_close(run(rng, x), array)


def test_moves_of_a_vast_sparse_matrix_keep_to_its_entries():
    n = 10**9
    x = lazy(sp.coo_array(([1.0, 2, 3], ([0, 5, n - 1], [7, 5, 2])), shape=(n, n)))
    for moved, entries in (
        (x[5:, ::-1], {(0, n - 6): 2, (n - 6, n - 3): 3}),
        (x.reshape(n // 10, 10 * n), {(0, 7): 1, (0, 5 * n + 5): 2, (n // 10 - 1, 9 * n + 2): 3}),
        (xp.tril(x, k=-1), {(n - 1, 2): 3}),
        (xp.concat([x[:6], xp.tanh(0 * x[:1]), x[:1]]), {(0, 7): 1, (5, 5): 2, (7, 7): 1}),
    ):
        listed = compute(moved, memory_limit_bytes=2e9).tocoo()
        assert {
            cell: x for *cell, x in zip(*listed.coords, listed.data, strict=True) if x for cell in [tuple(cell)]
        } == entries


def test_a_slice_is_taken_before_the_product_and_is_never_the_operands_memory():
    q = np.random.default_rng(0).random((3000, 8))
    corner = (lazy(q) @ q.T)[:2, 5:8]
    assert optimizer.analyze(corner).flops < 200 and np.allclose(compute(corner), q[:2] @ q[5:8].T)
    before = q.copy()
    for view in (lazy(q)[1:], lazy(q).reshape(-1), xp.exp(lazy(q)[1:]) + 1):
        result = compute(view, backend="compiled")
        assert result.flags.writeable and not np.shares_memory(result, q) and np.array_equal(q, before)


@given(st.integers(0, 2**32))
def test_top_k_is_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    x, array = random_operand(rng, TYPES[:-2], least=1, sizes=(1, 3, 9, 30))
    if array.dtype.kind == "f" and rng.random() < 0.3:
        x, array = xp.where(x == 3, np.nan, x), np.where(array == 3, np.nan, array)
    axis = int(rng.integers(x.ndim))
    k = int(rng.integers(0, min(array.shape[axis], 5) + 1))
    last = array.shape[axis] - 1
    order = np.flip(last - np.argsort(np.flip(array, axis), axis, kind="stable"), axis).take(range(k), axis)
    values, positions = run(rng, list(optimizer.top_k(x, k, axis)))
    assert_close(positions, order)
    assert_close(values, np.take_along_axis(array, order, axis))
    assert_close(run(rng, x.argmin(axis)), array.argmin(axis))


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_logsumexp_and_softmax_equal_scipys_on_scores_in_the_thousands(seed):
    rng = np.random.default_rng(seed)
    x, array = random_operand(rng, ["float64", "int64"], least=1)
    scale, axis = rng.choice([1.0, 3000.0, -3000.0]), int(rng.integers(x.ndim))
    x, array = x * scale, array * scale
    np.testing.assert_allclose(
        densified(run(rng, optimizer.logsumexp(x, axis))), scipy.special.logsumexp(array, axis), atol=1e-12
    )
    np.testing.assert_allclose(
        densified(run(rng, optimizer.softmax(x, axis))), scipy.special.softmax(array, axis), atol=1e-12
    )
    mask = small_values(rng, [n if rng.random() < 0.8 else 1 for n in array.shape], "int64", 0.5)
    form = rng.choice(["dense", "coo"])
    with np.errstate(invalid="ignore"):
        wanted = np.where(mask, scipy.special.softmax(np.where(mask, array, -np.inf), axis), 0)
    found = run(
        rng,
        optimizer.softmax(
            x, axis, where=lazy(to_format(abs(mask) + (mask != 0), form)) - lazy(to_format(1 * (mask != 0), form))
        ),
    )
    np.testing.assert_allclose(densified(found), wanted, atol=1e-12)


def test_functions_that_keep_zero_stay_sparse_and_moments_follow_the_entries():
    matrix = random_sparse((50_000, 40_000), 3000)
    x = lazy(matrix)
    for name in ("log1p", "tanh", "expm1", "sin", "sign"):
        assert compute(getattr(np, name)(x)).nnz == matrix.nnz
    assert compute(optimizer.softmax(lazy(np.ones(40_000)), where=x)).nnz == matrix.nnz
    for expression in (x.mean(axis=0), x.var(axis=0), optimizer.logsumexp(x, axis=1), x.argmin(axis=1)):
        assert optimizer.analyze(expression).flops < 2e6
    np.testing.assert_allclose(compute(x.var(axis=0)), matrix.power(2).mean(0) - matrix.mean(0) ** 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("form", ["dense", "csr"])
def test_variance_is_accurate_far_from_zero(form, dtype):
    array = (np.finfo(dtype).eps ** -0.6 + np.random.default_rng(0).random((20_000, 5))).astype(dtype)
    found = compute(lazy(to_format(array, form)).var(axis=0, ddof=1))
    np.testing.assert_allclose(found, array.astype(np.longdouble).var(axis=0, ddof=1).astype(float), rtol=1e-6)


def test_dividing_by_a_sparse_array():
    array = small_values(np.random.default_rng(1), (5, 6, 4), "uint8", 0.1).astype(float)
    e = lazy(sp.coo_array(array))
    with np.errstate(all="ignore"):
        shares = compute(e / e.sum(axis=1, keepdims=True))
        assert sp.issparse(shares)
        assert_close(shares, np.where(array, array / array.sum(axis=1, keepdims=True), 0))
        assert_close(compute(1 / e), 1 / array)
        assert_close(compute(array / e), array / array)
        assert_close(compute(e / e[::-1]), np.where(array, array / array[::-1], 0))


def test_the_other_missing_words():
    array, y = np.array([[0, 2.0, -1], [0, 0, 3]]), np.array([7.0, 8, 9])
    x, z = lazy(sp.csr_array(array)), lazy(array + 1j)
    assert_close(compute(np.where(x > 0, x, y)), np.where(array > 0, array, y))
    assert_close(compute((z * np.conj(z)).sum()), np.complex128(20))
    assert_close(compute((x**2).sum(axis=1) ** 0.5), np.linalg.norm(array, axis=1))
    assert_close(compute(np.clip(x, 0.5, None) + 2**x), np.clip(array, 0.5, None) + 2**array)
    assert_close(compute(xp.vecdot(z, y)), np.vecdot(array + 1j, y))
    assert_close(compute(xp.searchsorted(y, x + 6, side="right")), np.searchsorted(y, array + 6, side="right"))
    assert_close(
        compute(xp.cumulative_sum(x, axis=1, include_initial=True)),
        np.cumulative_sum(array, axis=1, include_initial=True),
    )


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("y[j] = mean[i] X[i,j] + std[i] (X[i,j])", lambda x: x.mean(0) + x.std(0)),
        ("y[i] = argmax[j] tanh(X[i,j])", lambda x: x.argmax(1)),
        ("y[] = argmin[i,j] X[i,j]", lambda x: x.argmin()),
        ("let mean[j] = sum[i] X[i,j] / 3\ny[i,j] = X[i,j] - mean[j]\n", lambda x: x - x.mean(0)),
        ("y[i] = logsumexp[j] 1000 * X[i,j]", lambda x: scipy.special.logsumexp(1000 * x, 1)),
        ("y[i,j] = softmax[j](X[i,j], X[i,j] > 2)", lambda x: 1.0 * (x > 2)),
        ("y[i,r] = top_k[j,r](X[i,j], 2)", lambda x: -np.sort(-x)[:, :2]),
        ("y[i,r] = argtop_k[j,r](X[i,j], 2)", lambda x: np.argsort(-x, kind="stable")[:, :2]),
        (
            "y[i,j] = where(X[i,j] > 0, X[i,j]^1.5, clip(2^X[i,j], 0, 0.7))",
            lambda x: np.where(x > 0, abs(x) ** 1.5, np.clip(2**x, 0, 0.7)),
        ),
    ],
)
def test_the_vocabulary_in_text(text, wanted):
    array = np.array([[0, 2.0, -1, 0], [0, 0, 3, 1], [4, 0, 0, 0]])
    assert_close(optimizer.einsum(text, sp.csr_array(array)), wanted(array))
    assert_close(optimizer.einsum(text, array), wanted(array))


def test_arrays_with_different_fill_values_are_joined_without_densifying():
    X = random_sparse((40, 30), 100)
    for axis in (0, 1):
        assert_close(
            compute(xp.concat([lazy(X) + 1, X, np.exp(lazy(X))], axis=axis)),
            np.concatenate([X.toarray() + 1, X.toarray(), np.exp(X.toarray())], axis),
        )
    x = lazy(random_sparse((10**5, 10**5), 1000))
    assert optimizer.plan(xp.concat([x + 1, x]).sum()).flops < 10**7
    assert np.isclose(compute(xp.concat([x + 1, x]).sum()), 10**10 + 2 * compute(x.sum()), rtol=1e-14)


def test_a_triangle_or_the_position_in_a_sparse_product_needs_little_memory():
    X = random_sparse((3000, 300), 30_000)
    x, product = lazy(X), (X @ X.T).toarray()
    for program in (lambda P: np.triu(P, 1).sum(), lambda P: np.triu(P, 1).argmax(axis=1), lambda P: P.argmax()):
        assert_close(compute(program(x @ x.T), memory_limit_bytes=10e6), program(product), digits=1000)


def test_unstored_zeros_keep_their_sign():
    X = sp.csr_array([[1.0, 0], [0, -2]])
    negated, signs, total = compute([x := -lazy(X), np.signbit(x), np.copysign(1, x).sum()])
    assert negated.nnz == 2 and densified(signs).tolist() == [[True, True], [True, False]] and total == -2


def test_a_softmax_with_an_infinite_score_is_undefined():
    assert np.isnan(compute(optimizer.softmax(np.array([np.inf, 1, 0])))).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[i] = logsumexp[j] -A[i,j]", r"logsumexp\[j\] \(-x"),
        ("y[i] = median[j] A[i,j]", "median, which is none of the aggregates"),
        ("y[i,j] = softmax(A[i,j])", r"written softmax\[j\]"),
    ],
)
def test_a_misspelt_aggregate_is_named(text, message):
    with pytest.raises(optimizer.EinplanError, match=message):
        optimizer.einsum(text, np.ones((2, 2)))
