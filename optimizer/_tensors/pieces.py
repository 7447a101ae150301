"""Cutting operands down to the windows that one block of a plan reads."""

from collections.abc import Hashable, Sequence

from optimizer._formats import convert
from optimizer._tensors.operand import Operand


def pieces_of(operands: Sequence[Operand], windows: Sequence[dict[int, tuple[int, int]]]) -> list[Operand]:
    """Equal pieces of one operand share their storage, so that equal steps on them are still recognised."""
    made: dict[Hashable, Operand] = {}
    pieces = []
    for operand, own in zip(operands, windows, strict=True):
        if not own:
            if operand not in made:
                made[operand] = Operand(operand.storage, operand.order) if operand.pydata else operand
            pieces.append(made[operand])
            continue
        order = operand.cutting_order(own)
        cuts = tuple([(level, *own[axis]) for level, axis in enumerate(order) if axis in own])
        if (operand, cuts) not in made:
            storage = operand.storage
            for cut in cuts:
                storage = convert.narrow(storage, *cut)
            made[operand, cuts] = Operand(storage)
        if (operand, cuts, order) not in made:
            made[operand, cuts, order] = Operand(made[operand, cuts].storage, order)
        pieces.append(made[operand, cuts] if order == tuple(sorted(order)) else made[operand, cuts, order])
    return pieces
