"""Checking the rows of a user's matrix at the start of the slice that reads them, which then finds them in cache."""

from optimizer._codegen.frame import ITERATIONS, Frame
from optimizer._codegen.ir import INDEX, Buffer, Const, Convert, Expr, Return, Select, Type, binary, combined
from optimizer._codegen.prefetch import MOST_AHEAD
from optimizer._codegen.spec import GROUP

# The count of iterations that a kernel leaves if it refuses its matrix. No sum of true counts makes up for it.
_REFUSED = -(1 << 62)
# Groups and prefetching read at most so many coordinates past the end of a fibre.
_LOOKAHEAD = 2 * (MOST_AHEAD + GROUP)


def check_rows(frame: Frame, number: int) -> None:
    """The factor is a CSR matrix whose rows are the outermost loop."""
    code, factor, arrays = frame.code, frame.spec.factors[number], frame.factors[number]
    assert arrays.levels[1] is not None and arrays.entries is not None
    (pos, crd), entries, size = arrays.levels[1], arrays.entries, frame.sizes[factor.loops[1]]
    low, high = code.let("low", pos[frame.start]), code.let("high", pos[frame.stop])
    faults = code.let("faults", _count((low < 0) | (entries < high)))

    def refuse_if_faulty() -> None:
        with code.when(faults.differs(0)):
            code.set(frame.tally[ITERATIONS], _REFUSED)
            code.emit(Return(Const(0)))

    with code.loop("row", frame.start, frame.stop, "interleave") as row:
        code.set(faults, faults | _count(pos[row + 1] < pos[row]))
    refuse_if_faulty()
    # Read as unsigned, a negative coordinate is larger than any size. Kept narrow, more of them fit in a vector.
    unsigned = Buffer(crd.name, f"u{crd.dtype}", True)
    most = code.let("most", Const(0, Type(unsigned.dtype)))
    with code.loop("entry", low, binary("minimum", high + _LOOKAHEAD, entries), "interleave") as entry:
        code.set(most, combined("maximum", most, unsigned[entry]))
    largest = code.let("largest", Convert(most, INDEX.name))
    code.set(faults, _count((largest < 0) | (size <= largest)))
    if factor.form.unchecked == "order":
        with code.loop("entry", low + 1, high, "interleave") as entry:
            code.set(faults, faults + _count(crd[entry] <= crd[entry - 1]))
        # The coordinates may fall where a row starts.
        with code.loop("row", frame.start, frame.stop) as row:
            opens = code.let("opens", (low < pos[row]) & (pos[row] < pos[row + 1]))
            first = code.let("first", Select(opens, pos[row], Const(1)))
            code.set(faults, faults - _count(opens & (crd[first] <= crd[first - 1])))
    refuse_if_faulty()


def _count(flag: Expr) -> Expr:
    return Convert(flag, INDEX.name)
