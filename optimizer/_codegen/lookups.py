"""Lowering of the sparse factors that drive no intersection: the members of a union, and those that are probed.

In a loop that no fibre drives, such a factor has a cursor, and if only a union's coordinates are wanted the loop merges
its members' fibres. Anywhere else the factor's fibre is searched.
"""

import functools
import operator
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from optimizer._codegen.frame import Frame
from optimizer._codegen.intersect import lower_bound
from optimizer._codegen.ir import Buffer, Const, Expr, Select, Var, binary


class _Cursor(NamedTuple):
    factor: int
    crd: Buffer
    at: Var
    stop: Expr
    head: Var  # the coordinate at the cursor, or the loop's end once the fibre is used up


class Lookups:
    def __init__(self, frame: Frame, driven: Collection[int]) -> None:
        """`driven` are the loops over the fibres of other factors."""
        self._frame = frame
        self._searched: dict[int, list[tuple[int, int]]] = {}  # by loop, as (factor, level)
        self._followed: dict[int, list[tuple[int, int]]] = {}
        self._cursors: dict[int, tuple[list[_Cursor], Expr]] = {}
        factors = frame.spec.factors
        for number, factor in enumerate(factors):
            for level, types in enumerate(
                factor.form.levels if factor.role != "drives" and factor.leader == number else ()
            ):
                depth = max(factor.loops[: level + 1])
                follows = depth == factor.loops[level] and depth not in driven
                if types is not None:
                    (self._followed if follows else self._searched).setdefault(depth, []).append((number, level))
        self._members = [number for number, factor in enumerate(factors) if factor.role == "unites"]
        # A member that has had no compressed level so far may store something at every coordinate.
        starts = [factors[n].loops[factors[n].form.levels[0] is None] for n in self._members]
        self.merged_loops = [
            depth
            for depth, levels in self._followed.items()
            if any(n in self._members for n, _ in levels) and depth >= max(starts)
        ]

    def happen_at(self, depth: int) -> bool:
        return depth in self._followed or depth in self._searched

    @contextmanager
    def loop(self, depth: int, start: Expr, stop: Expr, hint: str) -> Iterator[Var]:
        """Over every coordinate of the range, or over those of the union."""
        code = self._frame.code
        cursors = [self._cursor(number, level, start, stop) for number, level in self._followed.get(depth, ())]
        self._cursors[depth] = cursors, stop
        if depth not in self.merged_loops:
            with code.loop(f"x{depth}", start, stop, hint) as coordinate:
                yield coordinate
            return
        heads: list[Expr] = [cursor.head for cursor in cursors if cursor.factor in self._members]
        absent = set(self._members).difference(cursor.factor for cursor in cursors)
        spanning = [found for number in sorted(absent) if (found := self._frame.found[number]) is not None]
        nearest = functools.reduce(functools.partial(binary, "minimum"), heads)

        def following(next_one: Expr) -> Expr:
            """A member that lacks this index has all its coordinates, if it is there."""
            return Select(functools.reduce(operator.or_, spanning), next_one, nearest) if spanning else nearest

        coordinate = code.let(f"x{depth}", following(start))
        with code.repeat(coordinate < stop):
            yield coordinate
            code.set(coordinate, following(coordinate + 1))

    def enter(self, depth: int) -> None:
        """Find each factor's position at the coordinates that this loop has fixed."""
        frame, code = self._frame, self._frame.code
        cursors, stop = self._cursors.get(depth, ([], Const(0)))
        for cursor in cursors:
            if depth in self.merged_loops and cursor.factor not in self._members:
                # The loop passes over this factor's own coordinates, so its cursor may have fallen behind.
                with code.when(cursor.head < frame.coordinates[depth]):
                    code.set(
                        cursor.at, lower_bound(code, cursor.crd, cursor.at + 1, cursor.stop, frame.coordinates[depth])
                    )
                    code.set(cursor.head, _head(cursor.crd, cursor.at, cursor.stop, stop))
            frame.found[cursor.factor] = found = code.let("found", cursor.head.equals(frame.coordinates[depth]))
            frame.positions[cursor.factor] = code.let("position", cursor.at)
            code.set(cursor.at, Select(found, cursor.at + 1, cursor.at))
            code.set(cursor.head, _head(cursor.crd, cursor.at, cursor.stop, stop))
        for number, level in self._searched.get(depth, ()):
            crd, low, high = self._fibre(number, level)
            wanted = frame.coordinates[frame.spec.factors[number].loops[level]]
            # Where the patterns are alike, it is the entry after the last one that was found.
            with code.at_start():
                at = frame.positions[number] = code.let("guess", -1)
            code.set(at, at + 1)
            with code.when((at < low) | _head(crd, at, high, Const(-1)).differs(wanted)):
                code.set(at, lower_bound(code, crd, low, high, wanted))
            frame.found[number] = code.let("found", _head(crd, at, high, Const(-1)).equals(wanted))

    def _cursor(self, number: int, level: int, start: Expr, stop: Expr) -> _Cursor:
        code = self._frame.code
        crd, low, high = self._fibre(number, level)
        at = code.let("cursor", low) if start == Const(0) else lower_bound(code, crd, low, high, start)
        return _Cursor(number, crd, at, high, code.let("head", _head(crd, at, high, stop)))

    def _fibre(self, number: int, level: int) -> tuple[Buffer, Expr, Expr]:
        """It is empty if the factor lacks the coordinates above it."""
        frame = self._frame
        arrays, parent, found = frame.factors[number].levels[level], frame.positions[number], frame.found[number]
        assert arrays is not None
        pos, crd = arrays
        ends = [parent, parent + 1] if found is None else [Select(found, x, Const(0)) for x in (parent, parent + 1)]
        return crd, frame.code.let(f"a{number}_lo", pos[ends[0]]), frame.code.let(f"a{number}_hi", pos[ends[1]])


def _head(crd: Buffer, at: Expr, stop: Expr, otherwise: Expr) -> Expr:
    """Position 0 can always be read, even of an empty array."""
    return Select(at < stop, crd[Select(at < stop, at, Const(0))], otherwise)
