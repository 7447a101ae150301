"""Intersection of two fibres, written in the loop IR. Each variant is compiled once, and kernels call it.

Both routines return the number of common coordinates and, for each, write the coordinate and its position
on either side. `state` is `STATE_WORDS` zeros at first, and belongs to one call site, which may `restart` it.
"""

from functools import cache

from optimizer._codegen.ir import (
    INDEX,
    Buffer,
    Builder,
    Call,
    Const,
    Convert,
    Expr,
    Function,
    Return,
    Select,
    Var,
    binary,
)
from optimizer._plan.nest import GALLOP_RATIO

STEPS, _EPOCH, MARKED, _DEBT = range(4)
STATE_WORDS = 4
_MERGE_RATIO = 4
# Scattering a coordinate and clearing it again costs about this fraction of a search step.
_MARKS_PER_STEP = 4


def restart(code: Builder, state: Buffer) -> None:
    """Forget which fibre is scattered, but not which marks are set."""
    for word in (STEPS, _EPOCH, _DEBT):
        code.set(state[word], 0)


def lower_bound(code: Builder, crd: Buffer, start: Expr, stop: Expr, wanted: Expr) -> Var:
    """The first position in the range whose coordinate is at least `wanted`, without branches."""
    low, length = code.let("low", start), code.let("length", stop - start)
    with code.repeat(Const(0) < length):
        half = code.let("half", binary(">>", length, 1))
        below = code.let("below", crd[low + half] < wanted)
        code.set(low, Select(below, low + (length - half), low))
        code.set(length, half)
    return low


def _parameters(a_type: str, b_type: str, out_type: str) -> list[Var | Buffer]:
    return [
        *(Buffer("a", a_type), Var("a_lo"), Var("a_hi"), Buffer("b", b_type), Var("b_lo"), Var("b_hi")),
        *(Buffer("out", out_type), Buffer("in_a", "int64"), Buffer("in_b", "int64"), Buffer("state", "int64")),
    ]


@cache
def _gallop(a_type: str, b_type: str, out_type: str) -> Function:
    """`a` is the shorter. Fibres of like length are merged; otherwise `a` gallops through `b`."""
    parameters = _parameters(a_type, b_type, out_type)
    a, b, out, in_a, in_b, state = (p for p in parameters if isinstance(p, Buffer))
    p, a_hi, q, b_hi = (p for p in parameters if isinstance(p, Var))
    code = Builder()
    n = code.let("n", 0)

    def record(coordinate: Expr, hit: Expr) -> None:
        code.set(out[n], coordinate)
        code.set(in_a[n], p)
        code.set(in_b[n], q)
        code.set(n, n + Convert(hit, INDEX.name))

    with code.when(b_hi - q <= (a_hi - p) * _MERGE_RATIO):
        code.set(state[STEPS], state[STEPS] + (a_hi - p) + (b_hi - q))
        with code.repeat((p < a_hi) & (q < b_hi)):
            x, y = code.let("x", a[p]), code.let("y", b[q])
            record(x, x.equals(y))
            code.set(p, p + Convert(x <= y, INDEX.name))
            code.set(q, q + Convert(y <= x, INDEX.name))
        code.emit(Return(n))

    steps = code.let("steps", 0)
    with code.repeat((p < a_hi) & (q < b_hi)):
        x = code.let("x", a[p])
        stride = code.let("stride", 8)
        with code.repeat((q + stride < b_hi) & (b[binary("minimum", q + stride, b_hi - 1)] < x)):
            code.set(q, q + stride)
            code.set(stride, stride * 4)
            code.set(steps, steps + 3)
        code.set(q, lower_bound(code, b, q, binary("minimum", q + stride, b_hi - 1), x))
        record(x, b[q].equals(x))
        code.set(p, p + 1)
        code.set(steps, steps + 4)
    code.set(state[STEPS], state[STEPS] + steps)
    code.emit(Return(n))
    return code.function("gallop", parameters)


@cache
def intersect(a_type: str, b_type: str, marks_type: str) -> Function:
    """`a` is held while many fibres `b` pass, so it is scattered into `marks` once searching has cost as much.

    `epoch` is positive and changes whenever `a` does. `policy` is 0 never to scatter, 1 to decide as it goes,
    and 2 always to, which also suits unsorted fibres. With byte marks only the count is meaningful.
    """
    shared = _parameters(a_type, b_type, b_type)
    a, b, out, in_a, in_b, state = (p for p in shared if isinstance(p, Buffer))
    a_lo, a_hi, b_lo, b_hi = (p for p in shared if isinstance(p, Var))
    marks, marked, epoch, policy = Buffer("marks", marks_type), Buffer("marked", "int32"), Var("epoch"), Var("policy")
    counting = marks_type == "uint8"
    code = Builder()
    a_length, b_length = code.let("a_length", a_hi - a_lo), code.let("b_length", b_hi - b_lo)

    probing = code.let("probing", policy.equals(2) | (policy.equals(1) & (b_length <= a_length * GALLOP_RATIO)))
    with code.when(probing & state[_EPOCH].differs(epoch)):
        code.set(state[_DEBT], state[_DEBT] + (b_length + 4) * (4 * _MARKS_PER_STEP))
        code.set(probing, policy.equals(2) | (a_length <= state[_DEBT]))
        with code.when(probing):
            with code.loop("old", 0, state[MARKED]) as old:
                code.set(marks[marked[old]], 0)
            with code.loop("new", 0, a_length) as new:
                code.set(marked[new], a[a_lo + new])
                code.set(marks[a[a_lo + new]], 1 if counting else new + 1)
            code.set(state[STEPS], state[STEPS] + a_length * 2)
            for word, value in ((_EPOCH, epoch), (MARKED, a_length), (_DEBT, Const(0))):
                code.set(state[word], value)
    with code.when(probing):
        n = code.let("n", 0)
        with code.loop("p", b_lo, b_hi, "unroll") as p:
            if not counting:
                code.set(in_b[n], p)
            code.set(n, n + (marks[b[p]] if counting else Convert(marks[b[p]].differs(0), INDEX.name)))
        if not counting:
            with code.loop("e", 0, n) as e:
                coordinate = code.let("coordinate", b[in_b[e]])
                code.set(out[e], coordinate)
                code.set(in_a[e], a_lo + marks[coordinate] - 1)
        code.set(state[STEPS], state[STEPS] + b_length)
        code.emit(Return(n))

    with code.when(a_length <= b_length):
        code.emit(Return(Call(_gallop(a_type, b_type, b_type), tuple(shared))))
    code.emit(Return(Call(_gallop(b_type, a_type, b_type), (b, b_lo, b_hi, a, a_lo, a_hi, out, in_b, in_a, state))))
    return code.function("intersect", [*shared, marks, marked, epoch, policy])
