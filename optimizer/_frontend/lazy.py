"""The lazy array, and the operations that its methods and operators stand for."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from optimizer._errors import DTypeError, OptionError, ShapeError
from optimizer._frontend.arithmetic import aggregated, pointwise, power
from optimizer._frontend.arrays import signature_of
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.subscripts import Subscripts, build_query
from optimizer._frontend.text import build, parse_program
from optimizer._logical import nodes
from optimizer._logical.nodes import Use
from optimizer._logical.operators import ADD, CAST, UFUNCS
from optimizer._logical.semirings import Semiring, numeric_dtype

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_NUMBERS = (bool, int, float, complex)
_LOGICAL = {"and": "multiply", "or": "add", "xor": "not_equal"}


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: apply_ufunc(name, operands)


def _backward(name: str) -> Callable[..., Any]:
    return lambda self, other: apply_ufunc(name, (other, self))


def _refused(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise DTypeError(f"a lazy array does not support {what}; call optimizer.compute on it first")

    return refuse


class Lazy:
    """An array that is described but not computed. Make one with `optimizer.lazy`."""

    __slots__ = ("_use", "shape")

    def __init__(self, _use: Use, _ndim: int) -> None:
        """The labels are positions in `shape`. A position that no label has is an axis of size 1."""
        self._use = _use
        sizes = dict(zip(_use.axes, _use.node.sizes, strict=False))
        self.shape = tuple([sizes.get(axis, 1) for axis in range(_ndim)])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._use.node.dtype

    @property
    def T(self) -> "Lazy":
        return permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> "Lazy":
        return permute_dims(self, (*range(self.ndim - 2), -1, -2))

    def sum(self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> "Lazy":
        return fold("sum", self, axis, keepdims, dtype)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> "Lazy":
        return fold("max", self, axis, keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> "Lazy":
        return fold("min", self, axis, keepdims)

    def any(self, axis: Any = None, *, keepdims: bool = False) -> "Lazy":
        return fold("any", self, axis, keepdims)

    def astype(self, dtype: Any) -> "Lazy":
        return Lazy(nodes.cast(self._use, numeric_dtype(dtype, "dtype")), self.ndim)

    def __getitem__(self, key: Any) -> "Lazy":
        items = list(key) if isinstance(key, tuple) else [key]
        if not all(x is None or x is ... or (isinstance(x, slice) and x == slice(None)) for x in items):
            raise DTypeError(f"a lazy array can be indexed only by ':', None and '...', not by {key!r}")
        spare = self.ndim - items.count(slice(None))
        if spare < 0 or items.count(...) > 1:
            raise ShapeError(f"the index {key!r} does not fit an array of {self.ndim} axes")
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * spare
        return Lazy(self._use.renamed([n for n, item in enumerate(items) if item is not None]), len(items))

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
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refused("// or %")
    __bool__ = __int__ = __float__ = __complex__ = _refused("conversion to a Python value")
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
        name = {"transpose": "permute_dims", "amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        if name in ("shape", "ndim"):
            return getattr(self, name)
        if name not in ("sum", "max", "min", "any", "permute_dims", "tensordot", "einsum"):
            _refused(f"numpy.{name}")()
        return getattr(self.__array_namespace__(), name)(*args, **options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return sys.modules["optimizer"]

    def __repr__(self) -> str:
        return f"<lazy array {_name_of(self) + ' ' * bool(_name_of(self))}of shape {self.shape} and type {self.dtype}>"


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
        return named
    if isinstance(array, Lazy):
        return array
    if isinstance(array, np.number | np.bool_):
        return Lazy(nodes.constant(array), 0)
    if type(array) is np.ndarray and 1 in array.shape:
        # Axes of size 1 would enter each contraction as indices, and `C[None]` should plan as `C` does.
        node = replace(input_of(array.squeeze()), source=array)
        return Lazy(Use(node, tuple([axis for axis, size in enumerate(array.shape) if size != 1])), array.ndim)
    node = input_of(array)
    return Lazy(node.whole, node.ndim)


def fitted(array: Any, shape: tuple[int, ...]) -> Any:
    """The operand for an input of this shape, which may lack the array's axes of size 1."""
    return array.squeeze() if type(array) is np.ndarray and array.shape != shape else array


def use_of(array: Lazy) -> Use:
    """With a label on every axis."""
    use = array._use
    if len(use.axes) == array.ndim:
        return use
    return nodes.mapped(CAST, [use], array.dtype, dict(enumerate(array.shape)))


def _squeezed(use: Use, labels: Sequence[Any]) -> Use:
    return nodes.folded(ADD, use, labels, use.node.dtype) if labels else use


def apply_ufunc(name: str, operands: Sequence[Any]) -> Lazy:
    if name == "matmul":
        return matmul(*operands)
    if name in ("power", "square", "positive"):
        base = lazy(operands[0])
        exponent = operands[1] if name == "power" else 2 if name == "square" else 1
        return Lazy(power(base._use, exponent), base.ndim)
    family, _, connective = name.partition("_")
    if name in ("invert", "logical_not") or (family in ("logical", "bitwise") and connective in _LOGICAL):
        truths = [lazy(operand) for operand in operands]
        if family != "logical" and any(truth.dtype != bool for truth in truths):
            raise DTypeError("&, |, ^ and ~ take only lazy arrays of bools")
        truths = [truth.astype(bool) for truth in truths]
        return apply_ufunc(_LOGICAL[connective], truths) if len(truths) == 2 else apply_ufunc("equal", [*truths, False])
    if name not in UFUNCS:
        _refused(f"numpy.{name}")()
    if all([type(operand) in _NUMBERS for operand in operands]):
        operands = [np.asarray(operands[0]), *operands[1:]]
    items: list[Any] = [operand if type(operand) in _NUMBERS else lazy(operand) for operand in operands]
    sizes = _broadcast([item for item in items if isinstance(item, Lazy)])
    ndim = len(sizes)
    for number, item in enumerate(items):
        if isinstance(item, Lazy):
            use = item._use.renamed(range(ndim - item.ndim, ndim))
            items[number] = _squeezed(use, [x for x, n in zip(use.axes, use.node.shape, strict=True) if n != sizes[x]])
    return Lazy(pointwise(name, items), ndim)


def _name_of(array: Lazy) -> str:
    return getattr(array._use.node, "name", "")


def _shapes(arrays: Sequence[Lazy]) -> str:
    return " and ".join([f"{array.shape}" + f" of {_name_of(array)}" * bool(_name_of(array)) for array in arrays])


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


def fold(name: str, x: Any, axis: Any, keepdims: bool, dtype: Any = None) -> Lazy:
    """The reduction of this name."""
    dtype = None if dtype is None else numeric_dtype(dtype, "dtype")
    x = lazy(x)
    over = range(x.ndim) if axis is None else checked_axes(axis, x.ndim)
    use = aggregated(name, x._use, [label for label in over if label in x._use.axes], dtype)
    kept = [label for label in range(x.ndim) if keepdims or label not in over]
    return Lazy(use.renamed({label: position for position, label in enumerate(kept)}), len(kept))


def permute_dims(x: Any, /, axes: Any = None) -> Lazy:
    """The lazy array whose axis `n` is axis `axes[n]` of `x`."""
    x = lazy(x)
    order = checked_axes(range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{axes!r} must name each of the array's {x.ndim} axes")
    return Lazy(x._use.renamed({axis: position for position, axis in enumerate(order)}), x.ndim)


def matmul(x1: Any, x2: Any, /) -> Lazy:
    """The lazy `x1 @ x2`."""
    left, right = lazy(x1), lazy(x2)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-2 if right.ndim > 1 else 0]:
        raise ShapeError(f"the shapes {_shapes([left, right])} do not fit a matrix product")
    rows, columns = ("i",) * (left.ndim > 1), ("k",) * (right.ndim > 1)
    return contract(
        Subscripts((("...", *rows, "j"), ("...", "j", *columns)), ("...", *rows, *columns)), [left, right], {}
    )


def contract(subscripts: Subscripts, operands: Sequence[Any], given: dict[str, Any]) -> Lazy:
    """`einsum`, lazily."""
    arrays = [lazy(operand) for operand in operands]
    query = build_query(subscripts, [array.shape for array in arrays], list(map(_name_of, arrays)))
    dtype, semiring = _arithmetic(arrays, given)
    factors = [array._use.renamed(axes) for array, axes in zip(arrays, query.inputs, strict=True)]
    positions = {index: n for n, index in enumerate(query.output) if any(index in f.axes for f in factors)}
    result = nodes.contracted(factors, tuple(positions), dtype, semiring)
    return Lazy(result.renamed(positions), len(query.output))


def substitute(text: str, operands: Sequence[Any], given: dict[str, Any]) -> Lazy | tuple[Lazy, ...]:
    """A program in index notation, lazily."""
    parsed, arrays = parse_program(text), [lazy(operand) for operand in operands]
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
