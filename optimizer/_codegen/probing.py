"""Intersecting with a short fibre, in line: the held set is marked once, and each fibre that passes is probed."""

from typing import Literal, NamedTuple

from optimizer._codegen.frame import Frame
from optimizer._codegen.intersect import MARKED, STATE_WORDS, restart
from optimizer._codegen.ir import INDEX, Buffer, Const, Convert, Count, Expr

Wanted = Literal["count", "coordinates", "positions"]
Fibre = tuple[Buffer, Expr, Expr]  # with where it starts and stops


class Probed(NamedTuple):
    length: Expr
    crd: Buffer
    in_held: Buffer
    in_fibre: Buffer
    epoch: Expr
    state: Buffer


def probe(frame: Frame, name: str, loop: int, held: Fibre, epoch: Expr, fibre: Fibre, wanted: Wanted) -> Probed:
    """`epoch` is positive, and changes whenever the held set does. Only what is `wanted` is filled in."""
    code, (a, a_lo, a_hi), (b, b_lo, b_hi), placed = frame.code, held, fibre, wanted == "positions"
    out = frame.allocate(Buffer(f"{name}_crd", b.dtype), 1 if wanted == "count" else "fibre", loop)
    in_a, in_b = (
        frame.allocate(Buffer(f"{name}_{x}", "int64"), "fibre" if placed else 1, loop) for x in ("left", "right")
    )
    state = frame.allocate(Buffer(f"{name}_state", "int64"), STATE_WORDS, loop, zeroed=True)
    marks = frame.allocate(Buffer(f"{name}_marks", "int32" if placed else "uint8"), "axis", loop, zeroed=True)
    marked = frame.allocate(Buffer(f"{name}_marked", a.dtype), "fibre", loop)
    with code.at_start():
        restart(code, state)
        current, probes = code.let("marked_epoch", 0), code.let("probes", 0)
    with code.when(current.differs(epoch)):
        with code.loop("old", 0, state[MARKED]) as old:
            code.set(marks[marked[old]], 0)
        with code.loop("new", 0, a_hi - a_lo) as new:
            code.set(marked[new], coordinate := code.let("coordinate", a[a_lo + new]))
            code.set(marks[coordinate], new + 1 if placed else 1)
        code.set(state[MARKED], a_hi - a_lo)
        code.set(current, epoch)
    length = code.let(name, 0)
    with code.loop("p", b_lo, b_hi, "unroll") as p:
        coordinate = code.let("coordinate", b[p])
        if wanted != "count":
            code.set(in_b[length] if placed else out[length], p if placed else coordinate)
        code.set(length, length + (Convert(marks[coordinate].differs(0), INDEX.name) if placed else marks[coordinate]))
        code.emit(Count(frame.iterations, Const(1)))
    if placed:
        with code.loop("e", 0, length) as e:
            code.set(out[e], coordinate := code.let("coordinate", b[in_b[e]]))
            code.set(in_a[e], a_lo + marks[coordinate] - 1)
    code.set(probes, probes + 1)
    return Probed(length, out, in_a, in_b, probes, state)
