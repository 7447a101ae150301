"""Lowering of the loops themselves: which coordinates each visits, and where every factor then stands.

Each loop has a running set of candidates. Whenever an outer loop fixes one more of its fibres, that fibre
is intersected into the set at once. So no intersection is redone by a loop that it does not depend on,
and an empty set cuts the search short.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from optimizer._codegen.bitsets import Bitset, Bitsets, loops_of_bits
from optimizer._codegen.conditions import Conditions
from optimizer._codegen.frame import HALTED, Frame
from optimizer._codegen.intersect import STATE_WORDS, intersect, lower_bound, restart
from optimizer._codegen.ir import Buffer, Call, Const, Count, Expr, Return, Var, binary
from optimizer._codegen.lookups import Lookups
from optimizer._codegen.prefetch import prefetch
from optimizer._codegen.probing import Probed, Wanted, probe
from optimizer._codegen.spec import GROUP


class _Meeting(NamedTuple):
    earlier: "Candidates"
    in_earlier: Buffer
    in_fibre: Buffer


class Candidates(NamedTuple):
    crd: Buffer
    start: Expr
    stop: Expr
    factor: int  # whose fibre came last
    depth: int  # of the loop in whose body the set is made
    epoch: Expr  # positive, and equal only for equal sets
    ordered: bool
    meeting: _Meeting | None = None
    key: Hashable = None  # if it is made of short fibres: equal for sets that are made in the same way
    bits: Bitset | None = None  # in place of the coordinates


class Traversal:
    def __init__(
        self, frame: Frame, counted_loop: int | None, entered: Callable[[int], Expr | None], conditions: Conditions
    ) -> None:
        """Only the number of iterations of `counted_loop` is wanted, not their coordinates.

        `entered` is called first in each loop's body. It may return whether the cell counts.
        """
        self._entered, self._conditions = entered, conditions
        self.frame = frame
        self.counted_loop = counted_loop
        self.candidates: dict[int, Candidates] = {}
        self.states: list[Buffer] = []
        self._probes: dict[Hashable, Probed] = {}
        self._bitsets: Bitsets | None = None
        self._loops_of_bits = loops_of_bits(frame.spec, list(filter(self._is_unread, range(frame.spec.loops))))
        # The compressed levels that become known in each loop's body, as (loop, factor, level).
        self._arrivals: dict[int, list[tuple[int, int, int]]] = {}
        self._awaited: dict[int, int] = {}
        for number, factor in enumerate(frame.spec.factors):
            for level, types in enumerate(
                factor.form.levels if factor.role == "drives" and factor.leader == number else ()
            ):
                if types is not None:
                    loop = factor.loops[level]
                    self._arrivals.setdefault(factor.loops[level - 1] if level else -1, []).append(
                        (loop, number, level)
                    )
                    self._awaited[loop] = self._awaited.get(loop, 0) + 1
        # One iteration of a deep nest's outermost loop can take seconds, so such a nest looks out for an interrupt.
        loops = frame.spec.loops - (frame.lane is not None)
        self._polling_depth = min(loops - 3, 2) if loops > 2 else None
        self.sparse_loops = frozenset(self._awaited)
        self.lookups = Lookups(frame, self.sparse_loops)
        # Inside this loop, every iteration is a term.
        self.deciding_depth = max([*self.sparse_loops, *self.lookups.merged_loops, conditions.depth])
        self._meetings = frame.code.let("meetings", 0) if max(self._awaited.values(), default=0) > 2 else None

    def poll(self) -> None:
        with self.frame.code.when(self.frame.halt[0].differs(0)):
            self.frame.code.emit(Return(Const(HALTED)))

    def prunes(self, depth: int) -> bool:
        """Whether `advance(depth)` returns a condition."""
        return any(loop > depth + 1 for loop, _, _ in self._arrivals.get(depth, ()))

    def advance(self, depth: int) -> Expr | None:
        """Take in the fibres that this loop has fixed. Returns the condition for going deeper."""
        arrivals = self._arrivals.get(depth, [])
        for loop, number, level in arrivals:
            fibre = self._fibre(number, level, depth)
            self._awaited[loop] -= 1
            held = self.candidates.get(loop)
            if loop in self._loops_of_bits:
                self.candidates[loop] = self._in_bits(held, fibre, loop)
                continue
            if not self._awaited[loop]:  # one that is held must stay the same for as long as its epoch does
                fibre = self._cut(fibre, loop, depth)
            self.candidates[loop] = fibre if held is None else self._meet(held, fibre, loop)
        later = [self.candidates[loop] for loop in sorted({loop for loop, _, _ in arrivals if loop > depth + 1})]
        return functools.reduce(operator.and_, [c.start < c.stop for c in later]) if later else None

    def _fibre(self, number: int, level: int, depth: int) -> Candidates:
        frame, factor = self.frame, self.frame.spec.factors[number]
        arrays = frame.factors[number].levels[level]
        assert arrays is not None
        pos, crd = arrays
        if factor.form.diagonals:  # any of them may cross this row, and `pos` starts with their number
            return Candidates(crd, Const(0), pos[Const(0)], number, depth, Const(1), False, None, None)
        parent = frame.positions[number]
        single = level in factor.form.singles
        start = frame.code.let(f"a{number}_lo", parent if single else pos[parent])
        stop = frame.code.let(f"a{number}_hi", parent + 1 if single else pos[parent + 1])
        if factor.loops[level] == 0:
            start, stop = (lower_bound(frame.code, crd, start, stop, end) for end in (frame.start, frame.stop))
        ordered = factor.form.ordered or level < len(factor.form.levels) - 1
        key = (factor.tree, factor.loops[:level]) if factor.form.short and level else None
        return Candidates(crd, start, stop, number, depth, parent + 1, ordered, None, key)

    def _in_bits(self, held: Candidates | None, fibre: Candidates, loop: int) -> Candidates:
        if self._bitsets is None:
            pos, crd = self.frame.factors[fibre.factor].levels[1]  # type: ignore[misc]
            self._bitsets = Bitsets(self.frame, loop, pos, crd, fibre.start, fibre.stop)
        bits = held.bits if held and held.bits else self._bitsets.whole
        bits = bits if fibre.depth == self._loops_of_bits[loop] else self._bitsets.met(bits, fibre.depth)
        return fibre._replace(start=Const(0), stop=bits.ones, bits=bits)

    def _cut(self, candidates: Candidates, loop: int, known: int) -> Candidates:
        crd, start, stop, code = candidates.crd, candidates.start, candidates.stop, self.frame.code
        for low, high in self._conditions.bounds(loop, known) if candidates.ordered else ():
            start = start if low is None else lower_bound(code, crd, start, stop, low)
            stop = stop if high is None else lower_bound(code, crd, start, stop, high)
        return candidates._replace(start=start, stop=stop)

    def _is_unread(self, loop: int) -> bool:
        """Whether only the loop's coordinates are needed, and not where they lie in any fibre."""
        spec = self.frame.spec
        factors = [
            f
            for f in spec.factors
            if any([x == loop and types for x, types in zip(f.loops, f.form.levels, strict=False)])
        ]
        return not spec.sink.terms and spec.mask < 0 and all([f.form.ones and f.loops[-1] == loop for f in factors])

    def _probe(self, held: Candidates, fibre: Candidates, loop: int) -> Candidates:
        """In line, and once for all the loops that meet the same fibres."""
        is_counted = loop == self.counted_loop and not self._awaited[loop]
        wanted: Wanted = "count" if is_counted else "coordinates" if self._is_unread(loop) else "positions"
        key = (held.key or held, fibre.key, wanted)
        if key not in self._probes:
            self._probes[key] = probe(
                self.frame, f"meet{len(self.states)}", loop, held[:3], held.epoch, fibre[:3], wanted
            )
            self.states.append(self._probes[key].state)
        found = self._probes[key]
        meeting = _Meeting(held, found.in_held, found.in_fibre)
        return Candidates(
            found.crd, Const(0), found.length, fibre.factor, fibre.depth, found.epoch, fibre.ordered, meeting, key
        )

    def _meet(self, held: Candidates, fibre: Candidates, loop: int) -> Candidates:
        frame, code = self.frame, self.frame.code
        if fibre.key and held.depth < fibre.depth and frame.spec.markable[loop]:
            return self._probe(held, fibre, loop)
        name = f"meet{len(self.states)}"
        policy = int(held.depth < fibre.depth and frame.spec.markable[loop]) if held.ordered and fibre.ordered else 2
        counting = loop == self.counted_loop and not self._awaited[loop]
        out = frame.allocate(Buffer(f"{name}_crd", fibre.crd.dtype), "fibre", loop)
        in_held, in_fibre = (
            frame.allocate(Buffer(f"{name}_{side}", "int64"), "fibre", loop) for side in ("left", "right")
        )
        state = frame.allocate(Buffer(f"{name}_state", "int64"), STATE_WORDS, loop, zeroed=True)
        marks = Buffer(f"{name}_marks", "uint8" if counting else "int32")
        frame.allocate(marks, "axis" if policy else 1, loop, zeroed=True)
        marked = frame.allocate(Buffer(f"{name}_marked", "int32"), "fibre" if policy else 1, loop)
        self.states.append(state)
        with code.at_start():
            restart(code, state)
        arguments = (held.crd, held.start, held.stop, fibre.crd, fibre.start, fibre.stop, out, in_held, in_fibre)
        routine = intersect(held.crd.dtype, fibre.crd.dtype, marks.dtype)
        count = code.let(
            name,
            Call(routine, (*arguments, state, marks, marked, held.epoch, Const(policy)), frame.address_of(routine)),
        )
        epoch: Expr = Const(1)
        if self._meetings is not None and self._awaited[loop]:
            code.set(self._meetings, self._meetings + 1)
            epoch = code.let("epoch", self._meetings)
        meeting = _Meeting(held, in_held, in_fibre)
        return Candidates(out, Const(0), count, fibre.factor, fibre.depth, epoch, fibre.ordered, meeting)

    @contextmanager
    def loop(self, depth: int, hint: str = "", unsettled: Expr | None = None) -> Iterator[None]:
        """A loop over a fibre goes on only for as long as its sum is `unsettled`."""
        with self._loop(depth, hint, unsettled):
            self.lookups.enter(depth)
            with self.frame.code.when(self._entered(depth)):
                self._count_match(depth)
                yield

    @contextmanager
    def _loop(self, depth: int, hint: str, unsettled: Expr | None) -> Iterator[None]:
        frame, code = self.frame, self.frame.code
        candidates = self.candidates.get(depth)
        diagonal = frame.coordinates[frame.spec.mirrored[0]] if depth in frame.spec.mirrored[1:] else None
        if candidates is None:
            start: Expr = frame.start if depth == 0 else Const(0)
            stop: Expr = frame.stop if depth == 0 else frame.sizes[depth]
            if depth not in self.lookups.merged_loops and not self.lookups.happen_at(depth):
                start, stop = self._conditions.narrowed(depth, start, stop)
            stop = stop if diagonal is None else diagonal + 1
            with self.lookups.loop(depth, start, stop, hint) as coordinate:
                self._enter(depth, coordinate)
                yield
            return
        if frame.spec.factors[candidates.factor].form.diagonals:
            with self._diagonals(depth, candidates.factor):
                yield
            return
        if candidates.bits and self._bitsets:
            needs_edges = any([loop in self._loops_of_bits for loop, _, _ in self._arrivals.get(depth, ())])
            with self._bitsets.loop(depth, candidates.bits, needs_edges) as coordinate:
                self._enter(depth, coordinate)
                yield
            return
        if diagonal is not None and candidates.ordered and candidates.meeting is None:
            # Readers are fused only with a matrix times its transpose, whose fibre is sure to reach the diagonal.
            coordinate, end = code.let(f"x{depth}", -1), None if frame.spec.readers else candidates.stop
            with code.scan(f"at_x{depth}", candidates.start, end, coordinate < diagonal) as at:
                code.set(coordinate, candidates.crd[at])
                self._enter(depth, coordinate)
                frame.positions[candidates.factor] = at
                yield
            return
        candidates = self._cut(candidates, depth, depth - 1)
        with code.loop(f"at_x{depth}", candidates.start, candidates.stop, hint, goes_on=unsettled) as at:
            if candidates.meeting is None:
                prefetch(frame, depth, candidates.factor, at)
            self._enter(depth, code.let(f"x{depth}", candidates.crd[at]))
            while candidates.meeting is not None and not self._is_unread(depth):
                earlier, in_earlier, in_fibre = candidates.meeting
                frame.positions[candidates.factor] = in_fibre[at]
                at, candidates = code.let(f"at_x{depth}", in_earlier[at]), earlier
            frame.positions[candidates.factor] = at
            yield

    @contextmanager
    def _diagonals(self, depth: int, number: int) -> Iterator[None]:
        frame, code, arrays = self.frame, self.frame.code, self.frame.factors[number]
        assert arrays.levels[1] is not None
        extents, offsets = arrays.levels[1]
        with code.loop("diagonal", 0, extents[0]) as diagonal:
            column = code.let(f"x{depth}", frame.coordinates[0] + offsets[diagonal])
            with code.when((Const(0) <= column) & (column < extents[2])):
                frame.positions[number] = code.let(f"at_x{depth}", diagonal * extents[1] + column)
                with code.when(frame.read(number).differs(frame.constant(0))):
                    self._enter(depth, column)
                    yield

    @contextmanager
    def groups(self, depth: int) -> Iterator[tuple[list[Var], Expr]]:
        """A loop over one fibre, a group at a time. Yields their coordinates, and the number of entries still to come.

        The last group reads on into the next fibre, which spares a loop over the remainder and its mispredicted
        branch. Only at the end of the tensor are entries left over. They remain as the loop's candidates.
        """
        frame, code, fibre = self.frame, self.frame.code, self.candidates[depth]
        entries = frame.factors[fibre.factor].entries
        assert entries is not None
        stop = code.let("grouped", fibre.stop)
        with code.when(entries - GROUP < stop):
            code.set(stop, binary("minimum", stop, entries - (entries - fibre.start & GROUP - 1)))
        with code.loop(f"at_x{depth}", fibre.start, stop, step=GROUP) as at:
            coordinates = [code.let(f"x{depth}", fibre.crd[at + lane]) for lane in range(GROUP)]
            self._enter(depth, coordinates[0])
            self._count_match(depth)
            frame.positions[fibre.factor] = at
            yield coordinates, stop - at
        self.candidates[depth] = fibre._replace(start=stop)

    def _enter(self, depth: int, coordinate: Var) -> None:
        frame = self.frame
        frame.coordinates[depth] = coordinate
        frame.code.emit(Count(frame.iterations, Const(1)))
        if depth == self._polling_depth:
            self.poll()
        for number, factor in enumerate(frame.spec.factors):
            if factor.form.levels[:1] == (None,) and factor.loops[0] == depth:
                frame.positions[number] = coordinate

    def _count_match(self, depth: int) -> None:
        if depth == self.deciding_depth:
            self.frame.code.emit(Count(self.frame.matches, Const(1)))
