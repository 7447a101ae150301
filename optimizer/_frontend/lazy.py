"""The lazy array, and the operations that its methods and operators stand for."""

import importlib
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np

from optimizer._errors import DTypeError, OptionError, ShapeError
from optimizer._frontend.arithmetic import FUNCTIONS, pointwise
from optimizer._frontend.arrays import signature_of
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.reductions import REDUCTIONS
from optimizer._frontend.subscripts import Subscripts, build_query
from optimizer._frontend.syntax import parse_program
from optimizer._frontend.text import build
from optimizer._frontend.tracing import Traced, as_leaf, traced
from optimizer._logical import nodes
from optimizer._logical.conditions import all_distinct
from optimizer._logical.nodes import Use
from optimizer._logical.operators import ADD, CAST
from optimizer._logical.semirings import Semiring, numeric_dtype

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_NUMBERS = (bool, int, float, complex)
_SCALARS = (np.number, np.bool_)
_UNWRAPPED = frozenset([*_NUMBERS, type(None)])


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: apply_ufunc(name, operands)


def _backward(name: str) -> Callable[..., Any]:
    return lambda self, other: apply_ufunc(name, (other, self))


@cache
def _numpy_names() -> Any:
    return importlib.import_module("optimizer._frontend.numpy_names")


def _function(name: str) -> Callable[..., Any]:
    """What NumPy's functions and the methods stand for. They are written with this class, so it cannot name them."""
    return _numpy_names().BY_NAME.get(name) or _refused(f"numpy.{name}")


def _method(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: _function(name)(*arguments, **options)


def _refused(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise DTypeError(f"a lazy array does not support {what}; call optimizer.compute on it first")

    return refuse


class Lazy(Traced):
    """An array that is described but not computed. Make one with `optimizer.lazy`."""

    __slots__ = ()

    def __init__(self, _use: Use, _ndim: int) -> None:
        """The labels are positions in `shape`. A position that no label has is an axis of size 1."""
        self._built, self._pending, self._trace, self._leaves = _use, None, None, ()
        node, axes = _use
        self.dtype = node.dtype
        if axes == tuple(range(_ndim)):
            self.shape = node.sizes[:_ndim]
        else:
            sizes = dict(zip(axes, node.sizes, strict=False))
            self.shape = tuple([sizes.get(axis, 1) for axis in range(_ndim)])

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its trace, which means something only in this process."""
        return Lazy, (self._use, self.ndim)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Lazy":
        return _permuted(self, None)

    @property
    def mT(self) -> "Lazy":
        return permute_dims(self, (*range(self.ndim - 2), -1, -2))

    @property
    def real(self) -> "Lazy":
        return apply_ufunc("real", [self])

    @property
    def imag(self) -> "Lazy":
        return apply_ufunc("imag", [self])

    sum, max, min, any, all, prod, mean, var, std = map(
        _method, ["sum", "max", "min", "any", "all", "prod", "mean", "var", "std"]
    )
    argmax, argmin, cumsum, cumprod = map(_method, ("argmax", "argmin", "cumsum", "cumprod"))
    clip, conj, conjugate, round = map(_method, ("clip", "conj", "conj", "round"))
    squeeze, ravel, flatten, swapaxes, dot = map(_method, ("squeeze", "ravel", "ravel", "swapaxes", "dot"))
    __getitem__ = _method("_indexed")

    def astype(self, dtype: Any) -> "Lazy":
        return _cast(self, numeric_dtype(dtype, "dtype"))

    def reshape(self, *shape: Any, **options: Any) -> "Lazy":
        return _function("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> "Lazy":
        return permute_dims(self, axes[0] if len(axes) == 1 and self.ndim != 1 else axes or None)

    __add__, __radd__ = _forward("add"), _backward("add")
    __sub__, __rsub__ = _forward("subtract"), _backward("subtract")
    __mul__, __rmul__ = _forward("multiply"), _backward("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _backward("divide")
    __matmul__, __rmatmul__ = _forward("matmul"), _backward("matmul")
    __pow__, __rpow__ = _forward("power"), _backward("power")
    __and__, __rand__ = _forward("bitwise_and"), _backward("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _backward("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _backward("bitwise_xor")
    __neg__, __pos__, __abs__, __invert__ = map(_forward, ("negative", "positive", "absolute", "invert"))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_forward, _COMPARISONS)
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _backward("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _backward("remainder")
    __lshift__, __rlshift__ = _forward("left_shift"), _backward("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _backward("right_shift")
    device = "cpu"
    __bool__ = __int__ = __float__ = __complex__ = _refused("conversion to a Python value")
    __divmod__ = __rdivmod__ = _refused("divmod")
    __iter__ = _refused("iteration")
    __setitem__ = _refused("assignment")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a lazy array has no attribute {name!r}; call optimizer.compute on it first")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        # SciPy's operators defer to ours only if NumPy takes the other operand for an opaque object.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse"):
            return np.empty((), object)
        raise DTypeError("a lazy array has no values yet; call optimizer.compute on it")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Lazy":
        if method != "__call__" or options:
            _refused(f"numpy.{ufunc.__name__} with {', '.join(options) or method}")()
        return apply_ufunc(ufunc.__name__, operands)

    def __array_function__(self, function: Any, _: Any, args: Any, options: dict[str, Any]) -> Any:
        return _function(
            function.__name__ if function.__module__ == "numpy" else f"{function.__module__[6:]}.{function.__name__}"
        )(*args, **options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise OptionError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return sys.modules["optimizer"]

    def __repr__(self) -> str:
        return f"<lazy array {name_of(self) + ' ' * bool(name_of(self))}of shape {self.shape} and type {self.dtype}>"


def input_of(array: Any) -> nodes.Input:
    return nodes.leaf(array, *signature_of(array))


def lazy(array: Any, *, name: str | None = None) -> Lazy:
    """Wrap an array, a `Tensor` or, for planning, a `TensorStats`. Its values are read by `compute`, not now.

    Plans and errors call it by its `name`, and a plan of it can be given another operand under that name.
    """
    if name is not None:
        if not (isinstance(name, str) and name.isidentifier() and len(name) <= 64):
            raise OptionError(f"a name has up to 64 letters, digits and underscores, and no digit first, not {name!r}")
        if isinstance(array, Lazy):
            raise OptionError("only an array can be given a name, and this one is lazy already")
        named = lazy(np.asarray(array) if isinstance(array, np.generic) else array)
        assert isinstance(named._use.node, nodes.Input)
        named._use.node.name = name
        return as_leaf(named, named._use.node)
    if isinstance(array, Lazy):
        return array
    if isinstance(array, _SCALARS):
        return as_leaf(Lazy(use := nodes.constant(array), 0), use.node)  # type: ignore[arg-type]
    if type(array) is np.ndarray and 1 in array.shape:
        # Axes of size 1 would enter each contraction as indices, and `C[None]` should plan as `C` does.
        node = replace(input_of(array.squeeze()), source=array)
        axes = tuple([axis for axis, size in enumerate(array.shape) if size != 1])
        return as_leaf(Lazy(Use(node, axes), array.ndim), node)
    # Its node is used whole, which is worked out only if the program has to be built.
    node, whole = input_of(array), object.__new__(Lazy)
    whole._built, whole._pending, whole.shape, whole.dtype = None, None, node.sizes, node.dtype
    return as_leaf(whole, node)


@traced
def _cast(x: Lazy, dtype: np.dtype) -> Lazy:
    return Lazy(nodes.cast(x._use, dtype), x.ndim)


def fitted(array: Any, shape: tuple[int, ...]) -> Any:
    """The operand for an input of this shape, which may lack the array's axes of size 1."""
    return array.squeeze() if type(array) is np.ndarray and array.shape != shape else array


def use_of(array: Lazy) -> Use:
    """With a label on every axis."""
    use = array._use
    if len(use.axes) == array.ndim:
        return use
    return nodes.mapped(CAST, [use], array.dtype, dict(enumerate(array.shape)))


def squeezed(use: Use, labels: Sequence[Any]) -> Use:
    """Without these labels, which are of axes of size 1."""
    return nodes.folded(ADD, use, labels, use.node.dtype) if labels else use


def apply_ufunc(name: str, operands: Sequence[Any]) -> Lazy:
    if name == "matmul":
        return matmul(*operands)
    if name == "vecdot":
        return _function(name)(*operands)
    if name not in FUNCTIONS:
        _refused(f"numpy.{name}" if hasattr(np, name) else name)()
    return _applied(name, *[x if type(x) in _UNWRAPPED else lazy(x) for x in operands])


@traced
def _applied(name: str, *operands: Any) -> Lazy:
    items, ndim = aligned(operands)
    return Lazy(pointwise(FUNCTIONS[name], items), ndim)


def aligned(operands: Sequence[Any]) -> tuple[list[Any], int]:
    """Each under the labels of the shape that they broadcast to, and its number of axes. Numbers and None stay so."""
    if all([type(operand) in _NUMBERS for operand in operands]):
        operands = [np.asarray(operands[0]), *operands[1:]]
    items: list[Any] = [x if x is None or type(x) in _NUMBERS else lazy(x) for x in operands]
    sizes = _broadcast([item for item in items if isinstance(item, Lazy)])
    ndim = len(sizes)
    for number, item in enumerate(items):
        if isinstance(item, Lazy):
            use = item._use.renamed(range(ndim - item.ndim, ndim))
            items[number] = squeezed(use, [x for x, n in zip(use.axes, use.node.shape, strict=True) if n != sizes[x]])
    return items, ndim


def name_of(array: Lazy) -> str:
    return getattr(array._use.node, "name", "")


def _shapes(arrays: Sequence[Lazy]) -> str:
    return " and ".join([f"{array.shape}" + f" of {name_of(array)}" * bool(name_of(array)) for array in arrays])


def _broadcast(arrays: Sequence[Lazy]) -> list[int]:
    ndim = max([array.ndim for array in arrays])
    sizes = [1] * ndim
    for shape in [array.shape for array in arrays]:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size != 1 and sizes[axis] not in (1, size):
                raise ShapeError(f"the shapes {_shapes(arrays)} cannot be broadcast together")
            sizes[axis] = sizes[axis] if size == 1 else size
    return sizes


def checked_axes(axes: Any, ndim: int) -> list[int]:
    try:
        listed = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    except TypeError:
        raise DTypeError(f"axes must be whole numbers, not {axes!r}") from None
    if not all(-ndim <= axis < ndim for axis in listed) or len({axis % ndim for axis in listed}) < len(listed):
        raise ShapeError(f"{axes!r} does not name distinct axes of an array that has {ndim}")
    return [axis % ndim for axis in listed]


def fold(name: str, x: Any, axis: Any, keepdims: bool, *arguments: Any) -> Lazy:
    """The reduction of this name."""
    return _folded(name, lazy(x), axis, keepdims, *arguments)


@traced
def _folded(name: str, x: Lazy, axis: Any, keepdims: bool, *arguments: Any) -> Lazy:
    over = range(x.ndim) if axis is None else checked_axes(axis, x.ndim)
    use = REDUCTIONS[name](x._use, [label for label in over if label in x._use.axes], *arguments)
    kept = [label for label in range(x.ndim) if keepdims or label not in over]
    return Lazy(use.renamed({label: position for position, label in enumerate(kept)}), len(kept))


def permute_dims(x: Any, /, axes: Any = None) -> Lazy:
    """The lazy array whose axis `n` is axis `axes[n]` of `x`."""
    return _permuted(lazy(x), axes)


@traced
def _permuted(x: Lazy, axes: Any) -> Lazy:
    order = checked_axes(range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{axes!r} must name each of the array's {x.ndim} axes")
    return Lazy(x._use.renamed({axis: position for position, axis in enumerate(order)}), x.ndim)


def matmul(x1: Any, x2: Any, /) -> Lazy:
    """The lazy `x1 @ x2`."""
    return _multiplied(lazy(x1), lazy(x2))


@traced
def _multiplied(left: Lazy, right: Lazy) -> Lazy:
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-2 if right.ndim > 1 else 0]:
        raise ShapeError(f"the shapes {_shapes([left, right])} do not fit a matrix product")
    rows, columns = ("i",) * (left.ndim > 1), ("k",) * (right.ndim > 1)
    return contract(
        Subscripts((("...", *rows, "j"), ("...", "j", *columns)), ("...", *rows, *columns)), [left, right], {}
    )


def contract(subscripts: Subscripts, operands: Sequence[Any], given: dict[str, Any]) -> Lazy:
    """`einsum`, lazily."""
    return _contracted(subscripts, tuple(given.items()), *map(lazy, operands))


@traced
def _contracted(subscripts: Subscripts, given: Any, *arrays: Lazy) -> Lazy:
    query = build_query(subscripts, [array.shape for array in arrays], list(map(name_of, arrays)))
    dtype, semiring = _arithmetic(arrays, dict(given))
    factors = [array._use.renamed(axes) for array, axes in zip(arrays, query.inputs, strict=True)]
    positions = {index: n for n, index in enumerate(query.output) if any(index in f.axes for f in factors)}
    # An index that is compared must be in a factor, even if its size is 1.
    lacking = [index for index in query.distinct if not any(index in factor.axes for factor in factors)]
    factors += [nodes.mapped(CAST, [nodes.constant(semiring.one, dtype)], dtype, {index: 1}) for index in lacking]
    result = all_distinct(
        nodes.contracted(factors, tuple(positions), dtype, semiring), factors, query.distinct, semiring
    )
    return Lazy(result.renamed(positions), len(query.output))


def substitute(text: str, operands: Sequence[Any], given: dict[str, Any]) -> Lazy | tuple[Lazy, ...]:
    """A program in index notation, lazily."""
    return _substituted(text, tuple(given.items()), *map(lazy, operands))


@traced
def _substituted(text: str, options: Any, *operands: Lazy) -> Lazy | tuple[Lazy, ...]:
    parsed, arrays, given = parse_program(text), list(operands), dict(options)
    parsed.check_count(len(arrays))
    dtype, semiring = _arithmetic(arrays, given)
    if given.get("dtype") is not None:
        arrays = [array.astype(dtype) for array in arrays]
    results = tuple(Lazy(use, len(use.axes)) for use in build(parsed, list(map(use_of, arrays)), semiring))
    return results if len(results) > 1 else results[0]


def _arithmetic(arrays: Sequence[Lazy], given: dict[str, Any]) -> tuple[np.dtype, Semiring]:
    if others := given.keys() - Meaning._fields:
        raise OptionError(f"an einsum of lazy arrays runs later, so give {min(others)} to optimizer.compute")
    meaning = Meaning(**given)
    meaning.refuse_path()
    return meaning.arithmetic([array.dtype for array in arrays])
