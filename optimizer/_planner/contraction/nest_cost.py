"""The seconds that a generated loop nest takes. Each term mirrors a piece of the lowering."""

import math
from collections.abc import Sequence
from operator import itemgetter

from optimizer._formats.levels import CSR, SPARSE_VECTOR, is_addressable
from optimizer._logical.query import Indices, mask_of
from optimizer._plan.nest import GALLOP_RATIO, fits_lanes, operations
from optimizer._plan.schedule import Assembly
from optimizer._plan.temporaries import SWEEP_RATIO, can_hold_rows
from optimizer._planner.constants import SKIPPING
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.conversion_cost import reading
from optimizer._planner.contraction.problem import Node, Reading
from optimizer._stats.estimators import Uniform

# Bytes that stay in a core's own cache, and in the shared one.
_PRIVATE_CACHE = 400e3
_SHARED_CACHE = 24e6
# Beyond this many bytes, a jump to a random address also misses the cache of page addresses.
_PAGED_REACH = 2e6
LINE = 64
# Adding into a hash table, or into a random row of a large output, waits as long as streaming so many lines would
# (TPC-H's lineitem, grouped by two of its keys).
_WAITED_LINES = 20
_COUNTING_PROBE = 0.6
# SciPy's kernels against ours, on one thread.
_SCIPY_SLOWDOWN = 2


class NestCost:
    """One loop order of a candidate. Unless `orders` fixes the inputs' layouts, the cheapest are chosen."""

    def __init__(self, candidate: Candidate, loops: Indices, orders: Sequence[Indices] | None = None) -> None:
        self.candidate = candidate
        self.problem = problem = candidate.problem
        self.loops = loops
        self.depth_of = {index: depth for depth, index in enumerate(loops)}
        self.prefixes = [prefix := 0]
        for index in loops:
            self.prefixes.append(prefix := prefix | 1 << index)
        # Both lists are shifted by one: entry 0 stands for the code outside every loop.
        # The innermost is asked for first, since it matters most and a sampling estimator's allowance may run out.
        self.tuples = list(map(candidate.tuples, self.prefixes[::-1]))[::-1]
        self.iterations = [1.0]
        self.vectorised = bool(loops) and not candidate.sparse_mask >> loops[-1] & 1
        self.in_lanes = self.vectorised and len(loops) > 1 and fits_lanes(problem.query.sizes[loops[-1]], problem.dtype)
        self.serial = 0.0
        self._offered = 0.0  # the coordinates on the shorter side of each intersection
        self._counted = 1 << loops[-1] if loops and self._only_counts(1 << loops[-1]) else 0
        problem.work += 4 + 2 * len(loops) + len(candidate.inputs)

        readings = {}
        for number, node in enumerate(candidate.inputs):
            if node.depth:
                sparse_part = sorted(node.order[: node.depth], key=self.depth_of.__getitem__)
                readings[node] = reading(problem, node, (*sparse_part, *node.order[node.depth :]))
            elif orders is not None:
                readings[node] = reading(problem, node, orders[number])
        self._price_loops(readings)
        for node in candidate.inputs:
            if node not in readings:
                readings[node] = self._best_dense_reading(node)
            self._price_values(node, readings[node].order)
        self.readings = tuple(map(readings.__getitem__, candidate.inputs))

    @property
    def conversion_seconds(self) -> float:
        """One call's share. An operand that is read twice in one layout is converted once."""
        shares = {
            (node.summary or node, tuple(map(r.order.index, node.axes))): r.seconds * node.weight
            for node, r in zip(self.candidate.inputs, self.readings, strict=True)
            if r.conversion
        }
        return sum(shares.values())

    def _price_loops(self, readings: dict[Node, Reading]) -> None:
        candidate, constants = self.candidate, self.problem.constants
        # For each loop: its compressed levels, each with the number of loops outside when its fibre is known.
        fibres: list[list[tuple[int, Node]]] = [[] for _ in self.loops]
        dense_roots = 0
        for node in candidate.sparse:
            order, levels = readings[node][:2]
            known = 0
            for level in range(node.depth):
                depth = self.depth_of[order[level]]
                if levels.is_compressed(level):
                    fibres[depth].append((known, node))
                    if known > 1 and not (known == level and _is_keyed(node, readings[node])):
                        self.serial += self.tuples[known] * self._jump_seconds(node, level, known)
                else:
                    dense_roots |= 1 << depth
                known = depth + 1

        for depth, arriving in enumerate(fibres):
            bit, entered = 1 << self.loops[depth], self.tuples[depth]
            if not arriving:
                iterations = entered * self.problem.cells[bit]
            elif dense_roots >> depth & 1:
                iterations = candidate.offered(self.prefixes[depth], bit, [node for _, node in arriving])
            else:
                iterations = self.tuples[depth + 1]
            if len(arriving) == 1 and depth == len(self.loops) - 1 and not candidate.kept & bit:
                most = max(entered, 1.0) * self._terms_until_true(bit)
                iterations, self.tuples[-1] = min(iterations, most), min(self.tuples[-1], most)
            self.iterations.append(iterations)
            if len(arriving) > 1:
                self._price_intersections(bit, sorted(arriving, key=itemgetter(0)))
            if arriving or not (self.vectorised and depth == len(self.loops) - 1):
                mispredicts = any([not self._is_regular(node, readings[node]) for _, node in arriving])
                self.serial += entered * (constants.fibre if mispredicts else constants.entry * (1 + len(arriving)))
                self.serial += 0.0 if bit == self._counted else iterations * constants.entry
            elif not self.in_lanes:
                self.serial += entered * constants.fibre

    def _terms_until_true(self, bit: int) -> float:
        """An `any` stops at its first true term. Only a vector that has been counted shows how soon that comes."""
        if self.problem.dtype.kind != "b":
            return math.inf
        dense = [node.summary for node in self.candidate.inputs if node.mask & bit and not node.depth]
        return math.prod([x.shape[0] / max(x.nnz, 1) if x and x.source else math.inf for x in dense])

    def _is_regular(self, node: Node, reading: Reading) -> bool:
        """Whether the rows are nearly all of one length, as in a key matrix or a stencil."""
        summary = node.summary
        if _is_keyed(node, reading):
            return True
        if summary is None or reading.levels != CSR or len(node.axes) != 2 or type(self.problem.estimator) is Uniform:
            return False
        axis = node.axes.index(reading.order[0])
        return summary.degrees is not None and summary.degrees[axis].largest * summary.shape[axis] <= 1.05 * node.stored

    def _jump_seconds(self, node: Node, level: int, known: int) -> float:
        """Reaching a fibre. One that is looked up by another tensor's coordinate cannot be prefetched."""
        seconds = 2 * self._line_seconds(node.stored * 4)
        if known > level and node.stored * 4 > _PAGED_REACH:
            seconds += 12 * self.problem.constants.far * (1 - _PAGED_REACH / (node.stored * 4))
        return seconds

    def _price_intersections(self, bit: int, arriving: list[tuple[int, Node]]) -> None:
        """Each fibre meets the running set as soon as it is known."""
        candidate, constants = self.candidate, self.problem.constants
        addressable = is_addressable(int(self.problem.cells[bit]), sum(n.stored for n in candidate.sparse))
        held_since, first = arriving[0]
        members = [first]
        for known, node in arriving[1:]:
            prefix, calls = self.prefixes[known], self.tuples[known]
            held, new = candidate.offered(prefix, bit, members), candidate.offered(prefix, bit, [node])
            shorter, longer = min(held, new), max(held, new)
            self._offered += shorter
            searching = shorter * constants.search * (2 + math.log2(1 + longer / (shorter or 1)))
            if not (node.ordered and first.ordered) or (
                addressable and known > held_since and new < GALLOP_RATIO * held
            ):
                scattered = held * min(self.tuples[held_since] / (calls or 1), 1.0)
                probe = constants.probe * (_COUNTING_PROBE if bit == self._counted else 1)
                probing = (new + 2 * scattered) * probe + new * self._line_seconds(self.problem.cells[bit])
                self.serial += probing if known == held_since else min(probing, searching)
            else:
                self.serial += searching
            self.serial += calls * constants.meet
            members.append(node)
            held_since = known

    def _only_counts(self, bit: int) -> bool:
        """Whether the innermost loop sums only ones, so that its length is all that is wanted."""
        return not self.candidate.kept & bit and all(
            [node.summary is not None and node.summary.ones for node in self.candidate.inputs if node.mask & bit]
        )

    def _best_dense_reading(self, node: Node) -> Reading:
        as_is = Reading(node.order, node.levels)
        packed = tuple(sorted(node.order, key=self.depth_of.__getitem__))
        if not packed or packed[-1] == node.order[-1]:
            return as_is
        converted = reading(self.problem, node, packed)
        gain = self._dense_seconds(node.order, node.stored) - self._dense_seconds(packed, node.stored)
        return converted if converted.seconds * node.weight < gain / self.problem.request.threads else as_is

    def _price_values(self, node: Node, order: Indices) -> None:
        if len(order) > node.depth:
            self.serial += self._dense_seconds(order, node.stored)
        elif order and not (node.summary and node.summary.ones):
            visits = self.iterations[self.depth_of[order[-1]] + 1]
            self.serial += visits * (self.problem.constants.value + self._line_seconds(node.stored * 8) / 8)

    def _dense_seconds(self, order: Indices, cells: float) -> float:
        """Reading a dense array, or a tail, whose last index has the unit stride."""
        if not order:
            return 0.0
        constants, itemsize = self.problem.constants, self.problem.dtype.itemsize
        depths = sorted([self.depth_of[index] + 1 for index in order])
        deepest = self.loops[depths[-1] - 1]
        reads, rows = self.iterations[depths[-1]], self.tuples[depths[-2] if len(depths) > 1 else 0]
        line = self._line_seconds(cells * itemsize)
        in_vector = self.vectorised and deepest == self.loops[-1]
        if deepest != order[-1] and self.problem.cells[1 << order[-1]] > 1:
            return reads * (constants.value * (4 if in_vector else 1) + line)
        row_bytes = self.problem.cells[1 << deepest] * itemsize
        lines = min(reads, rows * (row_bytes / LINE + 0.5))
        if len(order) > 2 and self.loops[depths[0] : depths[1] - 1]:
            # The block under its outermost index stays in the cache while the loops in between come round.
            block = cells / self.problem.cells[1 << self.loops[depths[0] - 1]] * itemsize
            lines = min(lines, self.tuples[depths[0]] * block / LINE) if block < _PRIVATE_CACHE else lines
        # A row that is read again under the loops in between is served from wherever it fits.
        reread = (reads * (itemsize / LINE if in_vector else 1) - lines) * self._line_seconds(row_bytes)
        is_skipping = len(order) > 2 and depths != [self.depth_of[index] + 1 for index in order]
        traffic = lines * line * (SKIPPING if is_skipping else 1) + max(reread, 0.0)
        if not in_vector:
            return reads * constants.value + traffic
        width = itemsize / 8 * (4 if self.problem.dtype.kind == "c" else 1)
        if self.in_lanes:
            return rows * row_bytes / itemsize * constants.lane * width * 1.5 + traffic
        return reads * constants.lane * width * 1.5 + traffic

    def _line_seconds(self, footprint: float) -> float:
        if footprint <= _PRIVATE_CACHE:
            return 0.0
        constants = self.problem.constants
        shared = 1 - _PRIVATE_CACHE / footprint
        if footprint <= _SHARED_CACHE:
            return constants.near * shared
        return constants.near + constants.far * (1 - _SHARED_CACHE / footprint)

    def seconds(self, result: Node, assembly: Assembly) -> float:
        """The whole kernel, writing this output, on the problem's threads."""
        problem, constants = self.problem, self.problem.constants
        output = result.order
        writes = self.iterations[max(map(self.depth_of.__getitem__, output)) + 1 if output else 0]
        size = stored_bytes(problem.dtype.itemsize, result)
        serial, after = self.serial + size * constants.fresh_byte, 0.0
        disjoint = bool(output) and self.loops[0] in output
        if assembly == "dense" or result.depth < len(output):
            serial += 1.5 * self._dense_seconds(output, result.stored)
            if assembly == "workspace":
                serial += constants.touch * self.iterations[self.depth_of[output[result.depth - 1]] + 1]
            elif assembly == "dense" and size > _SHARED_CACHE and self.candidate.sparse and not disjoint:
                rows = self.tuples[self.depth_of[output[0]] + 1]
                serial += rows * _WAITED_LINES * constants.far * (1 - _SHARED_CACHE / size)
        elif assembly == "pattern":
            serial += writes * constants.value
        elif assembly == "append":
            serial += result.stored * constants.emit
        elif assembly == "workspace":
            row_bytes = problem.cells[1 << output[-1]] * (problem.dtype.itemsize + 1)
            serial += writes * (constants.touch + self._line_seconds(row_bytes)) + result.stored * constants.emit
            serial += min(row_bytes, writes * 4096) * constants.fresh_byte + self._row_seconds(output)
            after = result.stored * constants.sort / 2 if len(output) == 1 else 0.0
        else:
            serial += writes * (constants.hashed + _WAITED_LINES * self._line_seconds(4 * size))
            after = result.stored * constants.sort
        overhead = constants.step + constants.factor * len(self.candidate.inputs)
        joining = copy_bytes = 0.0
        if assembly in ("append", "workspace", "hash"):
            overhead += constants.step * (1 if result.levels in (CSR, SPARSE_VECTOR) and assembly != "hash" else 5)
            joining = size * (constants.fresh_byte + constants.gemm_byte) + 2 * constants.dispatch
        elif not disjoint:
            copy_bytes = size
        return overhead + min(serial, self._parallel(serial + joining, copy_bytes)) + after

    def saving(self, result: Node, assembly: Assembly) -> float:
        """How much quicker the kernel is if it sums a power of each row in place of storing the row."""
        problem, constants = self.problem, self.problem.constants
        if (
            assembly != "workspace"
            or not 1 < result.depth == len(result.order)
            or not can_hold_rows(problem.semiring.name, problem.dtype)
        ):
            return 0.0
        terms, size = self.iterations[self.depth_of[result.order[-1]] + 1], problem.cells[1 << result.order[-1]]
        drained = min(terms, self.tuples[len(result.order) - 1] * size / SWEEP_RATIO)
        scattering = (terms + drained) * (constants.touch / 3 + self._line_seconds(size * problem.dtype.itemsize) / 2)
        overhead = constants.step + constants.factor * len(self.candidate.inputs)
        raised = overhead + self._parallel(self.serial + scattering + self._row_seconds(result.order))
        return max(self.seconds(result, assembly) - raised, 0.0)

    def _row_seconds(self, output: Indices) -> float:
        """The loops that fill and drain a workspace are unrolled, so each mispredicts a second branch."""
        rows, fibres = self.iterations[len(output) - 1], self.tuples[self.depth_of[output[-1]]]
        return (2 * rows + fibres) * self.problem.constants.fibre

    def _parallel(self, serial: float, copy_bytes: float = 0.0) -> float:
        threads = min(self.problem.request.threads, self.tuples[1] if self.loops else 1)
        return self.problem.constants.on_threads(serial, threads, copy_bytes)

    def flops(self, output: Indices) -> float:
        if not self.loops:
            return len(self.candidate.inputs) - 1
        lane = self.loops[-1] if self.in_lanes and self._all_packed(output) else None
        depth_of = {index: -1 if index == lane else depth for index, depth in self.depth_of.items()}
        factors = [
            (max([depth_of[index] for index in node.order], default=-1), lane in node.order)
            for node in self.candidate.inputs
        ]
        counts = operations(
            factors,
            len(self.loops) - (lane is not None),
            max([depth_of[index] for index in output], default=-1),
            1 if lane is None else self.problem.query.sizes[lane],
            lane not in output,
        )
        return sum(count * tuples for count, tuples in zip(counts, self.tuples[1:], strict=False))

    def _all_packed(self, output: Indices) -> bool:
        lane = self.loops[-1]
        return all(lane not in order[:-1] for order in (output, *(r.order for r in self.readings)))

    def compile_seconds(self) -> float:
        constants = self.problem.constants
        # Each further sparse input adds an intersection, and LLVM's time grows faster than a function's length.
        further = max(len(self.candidate.sparse) - len(self.loops), 0)
        return constants.compile + constants.compile_loop * (len(self.loops) + further + further**2 / 120)

    def reference_seconds(self) -> float:
        constants, candidate = self.problem.constants, self.candidate
        fixed = constants.reference_step * (1 + len(candidate.sparse))
        if self._is_matrix_product():
            touching = self.iterations[-1] * constants.touch * (not self.vectorised)
            return fixed + self._parallel(_SCIPY_SLOWDOWN * self.serial + touching)
        joined = sum(
            n for index, n in zip(self.loops, self.iterations[1:], strict=True) if candidate.sparse_mask >> index & 1
        )
        # As timed on two threads: a tuple carries a column for each sparse input, and a coordinate that is only
        # looked up costs far less.
        tuples = joined * (1 + len(candidate.sparse)) / 3 + self._offered / 5
        cells = self.iterations[-1] * len(candidate.inputs) / 3
        return fixed + tuples * constants.reference_tuple + cells * constants.reference_cell

    def _is_matrix_product(self) -> bool:
        """Whether the reference executor hands the step to SciPy."""
        if len(self.readings) != 2 or not self.problem.semiring.is_linear:
            return False
        return any(
            left.levels == CSR and right.order[:1] == left.order[1:] and self.candidate.kept == mask_of(kept)
            for left, right in (self.readings, self.readings[::-1])
            if len(kept := left.order[:1] + right.order[1:]) <= 2 and right.levels != SPARSE_VECTOR
        )


def _is_keyed(node: Node, reading: Reading) -> bool:
    """Whether it is read as a table, a row at a time."""
    return node.depth > 2 and node.summary is not None and reading.order == node.order and node.summary.keyed


def stored_bytes(itemsize: int, node: Node) -> float:
    return node.stored * (itemsize + (4 if node.depth == len(node.order) > 0 else 0))
