"""Bringing `Labelled` operands to the sizes and numberings that they agree on, and giving the results their names."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.tensor import Tensor, as_operands, tensor_of
from optimizer._errors import OperandError
from optimizer._formats.fibres import Array, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.relabel import relabel
from optimizer._frontend.indices import Indices
from optimizer._machine import SLIGHT_BYTES, Allowance, allowing
from optimizer._names.agreement import Agreed, Party, agree, claims_of, ties_of
from optimizer._names.labelled import AxisLabels, Labelled, labels_of, unlabelled
from optimizer._names.numbering import Numbering
from optimizer._plan.schedule import Relabelling
from optimizer._planner.relabelling import priced
from optimizer._runtime.cluster.remote import RemoteOperand
from optimizer._stats.tensor_stats import TensorStats, relabelled, summary_of
from optimizer._tensors.operand import Operand

# A `Tensor` keeps so many of its relabelled forms.
_MOST_KEPT = 4
_MOST_DENSE_IDS = 1 << 24


class Alignment(NamedTuple):
    arrays: list[Any]  # without their labels
    results: list[tuple[AxisLabels, ...]]
    relabellings: tuple[Relabelling, ...]

    def output_for(self, asked: Any) -> Any:
        """A dense result would cost what its largest id does, so a vast range of few ids makes it sparse."""
        longest = max([len(own) for labels in self.results for own in labels if isinstance(own, range)], default=0)
        if longest <= _MOST_DENSE_IDS or not (isinstance(asked, str) and asked == "auto"):
            return asked
        entries = [getattr(array, "nnz", None) for array in self.arrays]
        stored = sum(
            [np.prod(np.shape(a), dtype=float) if n is None else n for a, n in zip(self.arrays, entries, strict=True)]
        )
        return asked if is_addressable(longest, stored) else "sparse"

    def labelled(self, outcome: Any) -> Any:
        """One result, or a tuple of them. A scalar has no axes to label."""
        several = isinstance(outcome, tuple)
        results = [
            Labelled(result, labels) if labels else result
            for result, labels in zip(outcome if several else [outcome], self.results, strict=True)
        ]
        return tuple(results) if several else results[0]


def align(indices: Indices, operands: Sequence[Any], titles: Sequence[str], limit: float | None) -> Alignment:
    arrays = list(map(unlabelled, operands))
    shapes = [tuple(map(int, np.shape(array))) for array in arrays]
    labels = [labels_of(operand, len(shape)) for operand, shape in zip(operands, shapes, strict=True)]
    indices.check_orders(titles, list(map(len, shapes)))
    parties = zip(titles, indices.operands, map(claims_of, shapes, labels), map(ties_of, labels), strict=True)
    agreed = agree([Party(*party) for party in parties])
    made: dict[Hashable, Any] = {}
    relabellings = []
    for number, (array, term, own) in enumerate(zip(arrays, indices.operands, labels, strict=True)):
        moves = tuple(map(_Move.to, [agreed[index] for index in term], own, shapes[number]))
        if not any(moves):
            continue
        if (key := (id(array), *[move and move.key for move in moves])) not in made:
            made[key] = _converted(array, moves, key[1:], titles[number], limit)
            summary = summary_of(made[key]) if isinstance(array, TensorStats) else made[key]._operand.summary()
            relabellings.append(priced(number, [axis for axis, move in enumerate(moves) if move], summary))
        arrays[number] = made[key]
    results = [tuple([agreed[index].labels for index in term]) for term in indices.results.values()]
    return Alignment(arrays, results, tuple(relabellings))


class _Move(NamedTuple):
    """Of one axis."""

    old_size: int
    old: Numbering | None
    new: Agreed

    @classmethod
    def to(cls, agreed: Agreed, labels: AxisLabels, size: int) -> "_Move | None":
        """An axis whose size is stated, or larger than another operand states, is left to meet the others as it is."""
        names = labels if isinstance(labels, Numbering) else None
        return (
            cls(size, names, agreed) if labels is not None and (size < agreed.size or names in agreed.places) else None
        )

    @property
    def key(self) -> Hashable:
        return self.old, self.new.size, self.new.sources

    def places(self) -> Array | None:
        """A position beyond the names stays where it is, unless a name has taken that."""
        if self.old not in self.new.places:
            return None
        assert self.old is not None and self.new.labels is not None
        spare = np.arange(len(self.old), self.old_size, dtype=index_type(self.new.size))
        return np.concatenate([self.new.places[self.old], np.where(spare < len(self.new.labels), -1, spare)])


def _converted(array: Any, moves: Sequence[_Move | None], key: Hashable, title: str, limit: float | None) -> Any:
    if isinstance(array, Tensor) and key in array._relabelled:
        return array._relabelled[key]
    shape = tuple([move.new.size if move else size for move, size in zip(moves, np.shape(array), strict=True)])
    places = [move.places() if move else None for move in moves]
    if isinstance(array, TensorStats):
        return relabelled(array, shape, places)
    (operand,) = as_operands([array], limit, titles=[title])
    if isinstance(operand, RemoteOperand):
        raise OperandError(f"{title} is on a cluster, where it cannot take the names or ids that the others have")
    order = operand.order or range(len(shape))
    allowance = None if limit is None else Allowance(limit + SLIGHT_BYTES)
    with allowing(allowance):
        storage = relabel(operand.storage, tuple([shape[a] for a in order]), [places[a] for a in order])
    moved = Operand(storage, operand.order, operand.pydata)
    moved.kept = operand.kept
    if not isinstance(array, Tensor):
        moved.copied_bytes = operand.copied_bytes + storage.nbytes
        moved.copied_bytes -= storage.values.nbytes * (storage.values is operand.storage.values)
        return tensor_of(moved)
    array._relabelled = dict([*array._relabelled.items(), (key, tensor_of(moved))][-_MOST_KEPT:])
    return array._relabelled[key]
