"""`Labelled`: an array with the names along its axes."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from optimizer._errors import DTypeError, OperandError, ShapeError
from optimizer._names.numbering import Numbering, numbering_of

# Names; or integer ids, of which the axis has as many as it needs so far; or None for an axis of a stated size.
AxisLabels = Numbering | range | None


class Labelled:
    """An array, a `Tensor` or a `TensorStats`, with names along its axes. Operands that share an index meet by name.

    `labels` has an item for each axis: its names by position, or None. `range(size)` marks integer ids, and such an
    axis grows to fit the others. Two axes range over the same things if they have the same names, or one `range`.
    Names may also be given as `bytes(names)` returns them: UTF-8 text in which a line break ends each.
    """

    __slots__ = ("_labels", "array")

    def __init__(self, array: Any, labels: Iterable[Iterable[str] | bytes | range | None]) -> None:
        array = unlabelled(array)
        self.array: Any = array if hasattr(array, "shape") else np.asarray(array)
        given = list(labels) if isinstance(labels, Iterable) else [labels]
        if any([isinstance(item, str) for item in given]) or len(given) != self.ndim:
            raise ShapeError(f"labels needs a list of names, or None, for each of the array's {self.ndim} axes")
        self._labels = tuple(map(_checked, given, self.shape))

    @property
    def labels(self) -> tuple[Sequence[str] | range | None, ...]:
        return self._labels

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.array.shape))

    @property
    def ndim(self) -> int:
        return len(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DTypeError("a Labelled array would lose its names here; use its .array, whose axes go by position")

    def __repr__(self) -> str:
        return f"Labelled({self.array!r}, labels={list(self._labels)})"


def _checked(labels: Any, size: int) -> AxisLabels:
    if isinstance(labels, range) and labels != range(size):
        raise OperandError(f"the integer ids of an axis of size {size} are range({size}), not {labels}")
    if labels is None or isinstance(labels, range):
        return labels
    if len(names := numbering_of(labels)) > size:
        raise ShapeError(f"an axis of size {size} cannot have {len(names)} names")
    return names


def labels_of(operand: Any, ndim: int) -> tuple[AxisLabels, ...]:
    return operand._labels if isinstance(operand, Labelled) else (None,) * ndim


def names_of(labels: Iterable[AxisLabels]) -> list[Numbering | None]:
    return [item if isinstance(item, Numbering) else None for item in labels]


def unlabelled(operand: Any) -> Any:
    return operand.array if isinstance(operand, Labelled) else operand
