"""Settling one size, and one numbering of names, for each index that files share."""

from collections.abc import Sequence
from typing import NamedTuple

from optimizer._errors import ShapeError
from optimizer._files.entries import Contents, Entries
from optimizer._files.source import Source


class Operand(NamedTuple):
    source: Source
    contents: Contents
    indices: tuple[str, ...]

    @property
    def stated_shape(self) -> Sequence[int] | None:
        return self.source.options.shape if self.contents.shape is None else self.contents.shape


def agree(operands: Sequence[Operand]) -> tuple[dict[str, int], dict[str, list[str]]]:
    """The size of each index, and the sorted names of each index that has names."""
    listed = [(o, o.contents) for o in operands if isinstance(o.contents, Entries)]
    kin = {index: {index} for operand in operands for index in operand.indices}
    for operand, entries in listed:
        for a, b in entries.ties:
            merged = kin[operand.indices[a]] | kin[operand.indices[b]]
            kin.update(dict.fromkeys(merged, merged))

    needed = dict.fromkeys(kin, 0)
    names: dict[str, set[str]] = {}
    named_in: dict[str, Source] = {}
    for operand, entries in listed:
        for index, axis in zip(operand.indices, entries.axes, strict=True):
            if axis.names is not None:
                names.setdefault(min(kin[index]), set()).update(axis.names)
                named_in.update(dict.fromkeys(kin[index], operand.source))
            elif operand.stated_shape is None:
                needed[index] = max(needed[index], axis.extent)
    ordered = {leader: sorted(found) for leader, found in names.items()}
    labels = {index: ordered[min(kin[index])] for index in kin if index in named_in}

    stated: dict[str, int] = {}
    for operand in operands:
        for index, size in zip(operand.indices, operand.stated_shape or (), strict=False):
            if size == 1 and operand.contents.shape is not None:  # it broadcasts
                needed[index] = max(needed[index], 1)
                continue
            stated.setdefault(index, size)
            count = len(labels.get(index, ()))
            if index in labels and (size < count or (size > count and operand.contents.shape is not None)):
                raise ShapeError(
                    f"index {index!r} has {count} names in {named_in[index].path}, "
                    f"but size {size} for {operand.source.path}"
                )
    for operand, entries in listed:
        for index, axis in zip(operand.indices, entries.axes, strict=True):
            if index in labels and axis.names is None and entries.shape is None and len(axis.ids):
                raise ShapeError(
                    f"index {index!r} has names in {named_in[index].path} but integer ids in "
                    f"{operand.source.path}; set the option names to read both as names"
                )
    needed |= {index: len(found) for index, found in labels.items()}
    known = needed | stated
    return {index: stated.get(index, max(known[other] for other in kin[index])) for index in kin}, labels
