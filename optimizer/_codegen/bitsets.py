"""Loops that all range over one short fibre, and that only count: their sets are words of bits.

The fibre's entries are numbered, and the edges among them are listed once as a matrix of bits. An intersection is then
an AND, and the last loop a count of ones.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from optimizer._codegen.frame import Frame
from optimizer._codegen.ir import Bits, Buffer, Const, Count, Expr, Var, binary
from optimizer._codegen.spec import MOST_BITS, Spec

_WORDS = MOST_BITS // 64
# With fewer loops, no row of the matrix would be read twice.
_FEWEST_LOOPS = 3


class Bitset(NamedTuple):
    words: Buffer
    ones: Expr


def loops_of_bits(spec: Spec, unread: Sequence[int]) -> Mapping[int, int]:
    """Those loops, each with the outer one whose fibre they range over. No values are read in the `unread` ones."""
    parents: dict[int, set[int]] = {}
    for loop in unread:
        factors = [
            f for f in spec.factors if loop in f.loops and f.form.levels and (f.form.levels[0] or f.loops[0] != loop)
        ]
        if factors and all([f.form.few and f.form.levels[0] is None for f in factors]):
            parents[loop] = {f.loops[0] for f in factors}
    trees = {f.tree for f in spec.factors if f.form.few and f.loops[-1] in parents}
    root = min([min(own) for own in parents.values()], default=0)
    is_closed = all([root in own and own - {root} <= parents.keys() for own in parents.values()])
    fits = is_closed and len(trees) == 1 and len(parents) >= _FEWEST_LOOPS and spec.markable[min(parents)]
    return dict.fromkeys(parents, root) if fits else {}


class Bitsets:
    def __init__(self, frame: Frame, loop: int, pos: Buffer, crd: Buffer, start: Expr, stop: Expr) -> None:
        """Lists the edges among the entries from `start` to `stop` of a matrix, whose rows are on the loop's axis."""
        self._frame, self._crd, self._start, code = frame, crd, start, frame.code
        self._rows = rows = frame.allocate(Buffer("edges", "int64"), MOST_BITS * _WORDS, loop)
        self._numbers: dict[int, Expr] = {}  # of the entry at which each open loop stands
        self._known: dict[Hashable, Bitset] = {}
        self._loop = loop
        numbers = frame.allocate(Buffer("numbers", "uint16"), "axis", loop, zeroed=True)
        hits = frame.allocate(Buffer("hits", "uint16"), MOST_BITS + 1, loop)
        length = code.let("length", stop - start)
        self._width = width = code.let("width", binary(">>", length + 63, 6))
        self.whole = Bitset(frame.allocate(Buffer("whole", "int64"), _WORDS, loop), length)
        # The entries that have any edge. Only their rows are written, and in a sparse graph they are few.
        self._sources = frame.allocate(Buffer("sources", "int64"), _WORDS, loop)
        with code.loop("w", 0, width) as w:
            code.set(self.whole.words[w], binary(">>", -1, binary("maximum", w * 64 + 64 - length, 0)))
            code.set(self._sources[w], 0)
        with code.loop("e", 0, length) as e:
            code.set(numbers[crd[start + e]], e + 1)
        with code.loop("e", 0, length) as e:
            row, found = code.let("row", crd[start + e]), code.let("found", 0)
            with code.loop("p", pos[row], code.let("end", pos[row + 1]), "unroll") as p:
                code.set(hits[found], number := code.let("number", numbers[crd[p]]))
                code.set(found, found + binary("minimum", number, 1))
            code.emit(Count(frame.iterations, pos[row + 1] - pos[row]))
            with code.when(found.differs(0)):
                self._add(self._sources, Const(0), e)
                with code.loop("w", 0, width) as w:
                    code.set(rows[e * width + w], 0)
                with code.loop("h", 0, found) as h:
                    self._add(rows, e * width, code.let("hit", hits[h] - 1))
        with code.loop("e", 0, length) as e:
            code.set(numbers[crd[start + e]], 0)

    def _add(self, words: Buffer, first: Expr, member: Expr) -> None:
        word = words[first + binary(">>", member, 6)]
        self._frame.code.set(word, word | binary("<<", 1, member & 63))

    def met(self, held: Bitset, outer: int) -> Bitset:
        """Those of a set that have an edge from the entry at which an outer loop stands."""
        if (key := (held, outer)) not in self._known:
            frame, code = self._frame, self._frame.code
            words = frame.allocate(Buffer(f"bits{len(self._known)}", "int64"), _WORDS, self._loop)
            ones, row = code.let("ones", 0), code.let("row", self._numbers[outer] * self._width)
            with code.loop("w", 0, self._width) as w:
                code.set(words[w], both := code.let("both", held.words[w] & self._rows[row + w]))
                code.set(ones, ones + Bits("ctpop", both))
            self._known[key] = Bitset(words, ones)
        return self._known[key]

    @contextmanager
    def loop(self, depth: int, members: Bitset, needs_edges: bool) -> Iterator[Var]:
        """Yields the coordinate. If an inner loop follows its edges, a member without any has no terms."""
        code = self._frame.code
        with code.loop("w", 0, self._width) as w:
            left = code.let("left", members.words[w] & self._sources[w] if needs_edges else members.words[w])
            with code.repeat(left.differs(Const(0))):
                self._numbers[depth] = number = code.let("number", w * 64 + Bits("cttz", left))
                code.set(left, left & (left - 1))
                yield code.let(f"x{depth}", self._crd[self._start + number])
