"""Operands that meet by name, against NumPy on arrays that were laid out over all the names by hand."""

import pickle
import random
import weakref
from collections import defaultdict

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import optimizer
from optimizer import Labelled
from tests.arrays import densified, to_format

pytestmark = pytest.mark.filterwarnings("ignore:.*no name in common")

NAMES = ["a", "ab", "b", "Z", "007", "7", "é", "漢", "😀", "a b", "=1", "x" * 300]
ORDERS = Labelled(sp.csr_array([[0, 2], [1, 1]]), [["ann", "bob"], ["jam", "tea"]])
PRICES = Labelled(np.array([3.5, 100]), [["tea", "wine"]])
BILL = "bill[u] = sum[i] O[u,i] * P[i]"


def spread(tensor, term, everything):
    full = np.zeros([len(everything[index]) for index in term])
    places = [[everything[index].index(name) for name in own] for index, own in zip(term, tensor.labels, strict=True)]
    full[np.ix_(*places)] = densified(tensor.array)
    return full


@given(
    seed=st.integers(0, 2**32),
    einsum=st.sampled_from(["ui,i->u", "ij,jk->ik", "ij,ij->ji", "ijk,j,k->i", "ij,jk,ki->", "ii,i->i", "i,j,ij->ij"]),
    held=st.booleans(),
    ordered=st.booleans(),
)
def test_operands_meet_by_name(seed, einsum, held, ordered):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    terms, output = einsum.split("->")[0].split(","), einsum.split("->")[1]
    plain, operands = [], []
    for term in terms:
        labels = [choose.sample([index + name for name in NAMES], choose.randint(0, 6)) for index in term]
        labels = list(map(sorted, labels)) if ordered else labels
        values = rng.integers(-2, 3, list(map(len, labels))).astype(float)
        plain.append(Labelled(values, labels))
        array = to_format(values, choose.choice(["dense", "fortran", "csr", "csc", "coo"]))
        operands.append(Labelled(optimizer.Tensor(array) if held else array, labels))
    everything = defaultdict(list)
    for term, tensor in zip(terms, plain, strict=True):
        for index, names in zip(term, tensor.labels, strict=True):
            everything[index] += [name for name in names if name not in everything[index]]
    if any(x.labels[a] == x.labels[b] for x in plain for a in range(x.ndim) for b in range(a)):
        everything = dict.fromkeys(everything, sorted({name for own in everything.values() for name in own}))
    expected = np.einsum(einsum, *[spread(tensor, term, everything) for tensor, term in zip(plain, terms, strict=True)])
    for result in (optimizer.einsum(einsum, *operands), optimizer.plan(einsum, *operands)(*operands)):
        np.testing.assert_array_equal(spread(result, output, everything) if output else result, expected)


def test_a_program_takes_its_operands_by_name_everywhere():
    named = {"P": PRICES, "O": ORDERS}
    stored = optimizer.Plan.from_json(optimizer.plan(BILL, named).to_json())
    results = optimizer.einsum(BILL, named), optimizer.analyze(BILL, named).result, stored(named)
    for result in (*results, optimizer.compare(BILL, named).schedulers["cost"].profile.result):
        assert dict(zip(result.labels[0], result.array, strict=True)) == {"ann": 7, "bob": 3.5}
    assert optimizer.einsum("d[i] = y[i] - x[i]", {"x": [1, 2], "y": [5, 5]}).tolist() == [4, 3]
    assert optimizer.einsum("i,i", {"x1": [1, 2], "x0": [5, 5]}) == 15
    assert optimizer.einsum("ij->", sp.dok_array(np.eye(2))) == 2


@pytest.mark.parametrize("given", [{"O": 1}, {"O": 1, "P": 1, "Q": 1}, {}])
def test_a_missing_or_unknown_name_lists_those_wanted(given):
    with pytest.raises(optimizer.EinplanError, match="the operands are O, P"):
        optimizer.einsum(BILL, given)


def test_a_lazy_arrays_name_is_in_its_plan_and_its_errors():
    X, w = optimizer.lazy(np.ones((2, 3)), name="X"), optimizer.lazy(np.arange(3.0), name="w")
    plan = optimizer.Plan.from_json(optimizer.plan(X @ w).to_json())
    assert "X[i,j] * w[j]" in plan.explain()
    assert plan({"w": np.ones(3), "X": np.full((2, 3), 2.0)}).tolist() == [6, 6]
    for wrong in (lambda: X.T @ w, lambda: X.T + w, lambda: optimizer.einsum("ij,i", X, w)):
        with pytest.raises(ValueError, match=r"\bX\b.*\bw\b"):
            wrong()
    with pytest.raises(ValueError, match="both named X"):
        optimizer.compute(X + optimizer.lazy(np.ones(3), name="X"))


def test_aligning_is_priced_and_shares_the_values():
    names = [f"item{n:06}" for n in range(100_000)]
    few = Labelled(optimizer.Tensor(np.ones((3, 50))), [names[:3], None])
    many = Labelled(optimizer.Tensor(sp.eye_array(100_000, format="csr")), [names, names])
    profile = optimizer.analyze("ij,jf->", many, few, memory_limit_bytes=8e6)
    assert profile.result == 150
    assert "convert: x1 to the shared numbering of its axis 0 (150 entries" in profile.explain()
    statistics = [Labelled(optimizer.stats(tensor), tensor.labels) for tensor in (many, few)]
    assert "convert: x1" in optimizer.Plan.from_json(optimizer.plan("ij,jf->", *statistics).to_json()).explain()
    assert len(few.array._relabelled) == 1 and not many.array._relabelled


def test_a_name_that_an_operand_lacks_is_the_semirings_zero():
    lengths = Labelled(np.array([1.0, 5.0]), [["a", "b"]]), Labelled(np.array([1.0, 0.0]), [["b", "c"]])
    assert optimizer.einsum("i,i->", *lengths, semiring="min_plus") == 6
    total = optimizer.einsum("z[i] = x[i] + y[i]", *lengths)
    assert (total.labels[0], densified(total.array).tolist()) == (["a", "b", "c"], [1, 6, 0])


def test_names_meet_other_axes_as_they_do_in_files():
    assert optimizer.einsum("ui,i->u", ORDERS, np.array([10, 1])).array.tolist() == [2, 11]
    assert optimizer.einsum("ui,i->u", ORDERS, np.array([10])).array.tolist() == [20, 20]
    with pytest.raises(ValueError, match="2 names in operand 0, but size 3 for operand 1"):
        optimizer.einsum("ui,i->u", ORDERS, np.ones(3))
    with pytest.raises(ValueError, match="names in O but integer ids in P"):
        optimizer.einsum(BILL, ORDERS, Labelled(np.ones(2), [range(2)]))


def test_integer_ids_grow_together_and_cost_nothing_for_their_range():
    near, far = range(2), range(130_000_001)
    small = Labelled(sp.coo_array(([1], ([1], [0])), shape=(2, 2)), [near, near])
    large = Labelled(sp.coo_array(([3], ([0], [far[-1]])), shape=(len(far),) * 2), [far, far])
    product = optimizer.einsum("ij,jk->ik", small, large, memory_limit_bytes=1e6)
    assert (product.shape, product.array.format, product.array.data.tolist()) == (large.shape, "coo", [3])
    assert product.labels[0] is product.labels[1]


def test_positions_without_a_name_stay_unless_they_hold_something_that_a_name_displaces():
    roomy = Labelled(np.array([2.0, 0, 0, 0]), [["tea"]])
    assert optimizer.einsum("i,i->", roomy, PRICES) == 7
    with pytest.raises(ValueError, match="without a name"):
        optimizer.einsum("i,i->", Labelled(np.array([2.0, 1, 0]), [["wine"]]), PRICES)


@pytest.mark.parametrize("labels", [["ab"], [["a", "a"]], [["a", "b", "c"]], [[1, 2]], [["a", "b\nc"]], [range(3)], []])
def test_wrong_labels_are_refused(labels):
    with pytest.raises(optimizer.EinplanError):
        Labelled(np.ones(2), labels)


def test_names_are_never_dropped_silently():
    for use in (np.asarray, optimizer.lazy, optimizer.Tensor):
        with pytest.raises(TypeError, match="names"):
            use(PRICES)
    assert pickle.loads(pickle.dumps(PRICES)).labels == PRICES.labels


@pytest.mark.parametrize("prefix", ["", "é", "item", "ENSG00000", "https://example.org/things/"])
def test_names_unite_in_sorted_order_whatever_they_share(prefix):
    random = np.random.default_rng(0)
    for longest in (1, 3, 8, 9, 20):
        drawn = [
            ["".join(random.choice(list("aZé"), random.integers(1, longest + 1))) for _ in range(30)] for _ in "xy"
        ]
        lists = [[prefix + name for name in dict.fromkeys(own)] for own in drawn]
        x, y = [optimizer.Labelled(np.arange(1, len(own) + 1), [own]) for own in lists]
        total = optimizer.einsum("s[i] = x[i] + 100 * y[i]", x, y, output="dense")
        first, second = [dict(zip(own, range(1, 31), strict=False)) for own in lists]
        assert lists[0] == lists[1] or list(total.labels[0]) == sorted({*first, *second})
        assert total.array.tolist() == [first.get(name, 0) + 100 * second.get(name, 0) for name in total.labels[0]]


@pytest.mark.parametrize("rows", [["a", "b"], ["b", "a"]])
def test_a_named_zero_stays_a_value_beside_positions_without_a_name(rows):
    roomy = Labelled(np.array([[0.0, 5, 0], [7, 0, 0], [0, 0, 0]]), [rows, ["x", "y"]])
    ones = Labelled(np.ones((3, 3)), [["a", "b", "c"], ["x", "y", "z"]])
    least = optimizer.einsum("ij,ij->j", roomy, ones, semiring="min_plus", output="dense")
    assert least.array.tolist() == [1, 1, np.inf]


def test_few_large_lists_of_names_outlive_their_tensors():
    def joined(number):
        large = Labelled(np.ones(1100), [[f"{number}-{n:01000}" for n in range(1100)]])
        optimizer.einsum("i,i->", large, PRICES)
        return weakref.ref(large.labels[0])

    assert sum([names() is not None for names in list(map(joined, range(8)))]) <= 3
