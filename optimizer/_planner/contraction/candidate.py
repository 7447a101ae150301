"""A candidate step: which tensors meet in it, and how many tuples each part of its loop nest sees."""

from collections.abc import Hashable, Sequence

from optimizer._formats.levels import Levels
from optimizer._logical.query import HUGE, Indices
from optimizer._plan.schedule import Assembly
from optimizer._planner.contraction.problem import Node, Problem, Reading
from optimizer._stats.estimators.base import Relation


class Candidate:
    def __init__(self, problem: Problem, inputs: Sequence[Node], kept: int | None = None) -> None:
        self.problem = problem
        self.inputs = tuple(inputs)
        self.leaves = self.mask = self.sparse_mask = 0
        # The sparse inputs, less those that repeat another: such twins share one cursor.
        self.sparse: list[Node] = []
        seen = set()
        for node in inputs:
            self.leaves |= node.leaves
            self.mask |= node.mask
            self.sparse_mask |= node.sparse_mask
            if node.depth:
                if node.signature is not None:
                    identity = read_signature(node, node.order), node.mask if node.symmetric else node.order
                    if identity in seen:
                        continue
                    seen.add(identity)
                self.sparse.append(node)
        self.kept = problem.kept(self.leaves, self.mask) if kept is None else kept
        self.final = self.leaves == problem.all_leaves and self.kept == problem.output_mask
        self._relations = tuple([node.relation for node in self.sparse if node.relation is not None])
        self._tuples = problem.tuples.setdefault(self._relations, {0: 1.0})
        self._aggregate: Relation | None = None

    @property
    def is_row_power(self) -> bool:
        """Whether it only multiplies copies of one product, and sums over the last level of that."""
        first = self.inputs[0]
        return (
            first.saving > 0
            and len(self.inputs) > 1
            and not self.kept >> first.order[-1] & 1
            and all([node.signature == first.signature and node.order == first.order for node in self.inputs])
        )

    def tuples(self, prefix: int) -> float:
        """The values of the indices in `prefix` for which every sparse input has an entry."""
        found = self._tuples.get(prefix)
        if found is None:
            found = self._tuples[prefix] = self._count(prefix, 0, ())
        return found

    def offered(self, prefix: int, bit: int, by: Sequence[Node]) -> float:
        """The tuples over `prefix` and one more index, where only the inputs `by` restrict that index."""
        return self._count(prefix, bit, [node.relation for node in by])

    def _count(self, prefix: int, bit: int, by: Sequence[Relation | None]) -> float:
        estimator = self.problem.estimator
        parts, covered = [], 0
        for relation in self._relations:
            seen = relation.mask & (prefix | bit if relation in by else prefix)
            if seen:
                parts.append(relation.projections.get(seen) or estimator.project(relation, seen))
                covered |= seen
        self.problem.work += 1 + len(parts) // 2
        share = self.problem.share(prefix | bit) if self.problem.conditions else 1
        return min(estimator.count(tuple(parts)) * self.problem.cells[(prefix | bit) & ~covered] * share, HUGE)

    @property
    def aggregate(self) -> Relation | None:
        """Where the output has entries. None if it is full."""
        if self._aggregate is None and self._relations:
            constrained = 0
            for relation in self._relations:
                constrained |= relation.mask
            self.problem.work += 6
            self._aggregate = self.problem.estimator.summed(self._relations, self.kept & constrained)
        return self._aggregate

    def result(
        self, readings: Sequence[Reading], loops: Indices, output: Indices, levels: Levels, assembly: Assembly
    ) -> Node:
        relation = None if assembly == "dense" else self.aggregate
        ordered = assembly != "workspace" or len(output) == 1
        if assembly == "pattern":
            sparse_part = output[: levels.depth]
            mask = next(n for n, r in zip(self.inputs, readings, strict=True) if r.order[: n.depth] == sparse_part)
            relation, ordered = mask.relation, mask.ordered
        stored = self.problem.cells[self.kept if relation is None else self.kept & ~relation.mask]
        if relation is not None:
            stored = min(stored * relation.nnz, HUGE)
        if self.problem.conditions and assembly != "dense":
            stored *= self.problem.share(self.kept)
        signature = None
        if self.problem.shares_operands:
            factors = [
                (read_signature(node, reading.order), tuple(map(loops.index, reading.order)))
                for node, reading in zip(self.inputs, readings, strict=True)
            ]
            signature = frozenset((f, factors.count(f)) for f in factors), tuple(map(loops.index, output)), assembly
        return Node(self.leaves, output, output, levels, relation, stored, ordered, signature=signature)


def read_signature(node: Node, order: Indices) -> Hashable:
    """Equal for two readings that yield the same arrays."""
    if node.symmetric:
        return node.summary
    return node.signature, tuple(map(order.index, node.order))
