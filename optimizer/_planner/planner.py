"""From a program and statistics to a plan, through the plan cache."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from optimizer._cache import Cache
from optimizer._errors import PlanError
from optimizer._logical.nodes import Input, Node, Use
from optimizer._logical.program import Program
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS
from optimizer._machine import collector_paused
from optimizer._plan.explain import Explanation
from optimizer._plan.guards import guarded
from optimizer._plan.request import Cargo, Holding, Machines, Request
from optimizer._plan.schedule import Guard, Rejected, Result, Schedule, Step
from optimizer._planner import constants
from optimizer._planner.assembly import assemble
from optimizer._planner.cluster_grid import Cutter, Grid
from optimizer._planner.contraction.networks import dense_tree
from optimizer._planner.contraction.planner import estimator_name
from optimizer._planner.contraction.problem import Contraction
from optimizer._planner.contraction.width import refuse_if_too_wide
from optimizer._planner.costs import Chosen, Costs, Fragment
from optimizer._planner.fitting import fit, patience_seconds
from optimizer._planner.footprint import Footprint
from optimizer._planner.haste import search_seconds, will_do
from optimizer._planner.rewrites import chosen_outputs
from optimizer._planner.streaming import streamed
from optimizer._stats.facts import facts_of
from optimizer._stats.summary import Summary, without_scans

SCHEDULERS = ("cost", "greedy", "default")
_MOST_FUSED_LOOPS = 16
# Other plans are tried only if cutting the best one makes it slower than this.
_SLIGHTLY_SLOWER = 1.25
Phases = dict[str, float] | None


class Decision(NamedTuple):
    """Its estimates belong to the statistics that it was first made for, and only guide partitions and buffers."""

    outputs: Sequence[Use]
    fragments: dict[Node, Fragment]
    schedule: Schedule | None  # if it has been assembled with those estimates
    assumed: tuple[Guard, ...] = ()  # what its rewrites rely on


DECISIONS: Cache[Decision] = Cache(512)


class Planner:
    """With `exact`, a plan has bounds, and its estimates come from the statistics at hand even if it was cached."""

    fit = staticmethod(fit)

    def plan(
        self,
        program: Program,
        summaries: Sequence[Summary],
        request: Request,
        cache: bool,
        exact: bool,
        phases: Phases = None,
    ) -> Schedule:
        started = perf_counter()
        key = _key(program, summaries, request) if cache else None
        decision = DECISIONS.get(key) if cache else None
        fresh = decision is None
        if fresh and program.query is not None and estimator_name(summaries, request) != "uniform":
            for summary in summaries:
                summary.gather()
        gathered = perf_counter()
        if decision is None:
            with collector_paused():
                decision = decided(program, Costs(summaries, request))
        planned = perf_counter()
        if exact or decision.schedule is None:
            schedule = _scheduled(program, summaries, request, decision, exact, fresh)
        else:
            schedule = decision.schedule
        if cache and (fresh or (not exact and decision.schedule is None)):
            DECISIONS.put(key, decision._replace(schedule=None if exact else schedule))
        if phases is not None:
            phases["statistics"] += gathered - started + perf_counter() - planned
            phases["planning"] += (planned - gathered) * fresh
        if program.query is None or (schedule.program is program and schedule.labels == program.query.labels):
            return schedule
        return replace(schedule, program=program, labels=program.query.labels)

    def glance(
        self, program: Program, summaries: Sequence[Summary], request: Request, cache: bool
    ) -> tuple[Schedule | None, Request, float]:
        """A hasty plan, if one will do, with its request and the seconds that a full search would take."""
        searching, request = search_seconds(summaries), request._replace(scans=False, hasty=True)
        schedule = self.plan(program, without_scans(summaries), request, cache, False)
        return schedule if will_do(schedule, summaries, searching) else None, request, searching

    def plan_within(
        self,
        program: Program,
        summaries: Sequence[Summary],
        request: Request,
        holdings: Sequence[Holding],
        limit: float,
        cache: bool,
        exact: bool,
        phases: Phases = None,
    ) -> Schedule:
        """The quickest that fits, of the best plan and those that shun large tensors. Each is cut as far as needed."""
        found: list[Schedule] = []
        for variant in _variants(program, request, limit):
            schedule = self.plan(program, summaries, variant, cache, exact, phases)
            found.append(fit(schedule, holdings, limit, request.threads))
            if len(found) == 1:
                unlimited = schedule.seconds
                if self.result_bytes(schedule) > limit:
                    break
            if any(f.peak_bytes <= limit and f.seconds <= _SLIGHTLY_SLOWER * unlimited + 1e-3 for f in found):
                break
        patience = patience_seconds(unlimited)
        return min(found, key=lambda f: (f.seconds > patience, max(f.peak_bytes, limit), f.seconds))

    def plan_keeping(
        self, program: Program, summaries: Sequence[Summary], request: Request, einsums: Sequence[Schedule]
    ) -> Schedule:
        """Where the program comes down to one of these einsums, it takes that plan's steps."""
        chosen: Chosen = {(contraction_of(x), tuple([o.sparse for o in x.operands])): x.steps for x in einsums}
        return _scheduled(program, summaries, request, decided(program, Costs(summaries, request, chosen)), True, True)

    def tree(self, query: Query) -> Sequence[tuple[int, ...]]:
        """The tensors that each step of a dense network takes, from its shapes alone."""
        refuse_if_too_wide(query)
        return dense_tree(query, True)

    def rivals(self, program: Program, summaries: Sequence[Summary], request: Request) -> list[Schedule]:
        """The best plans of an einsum that lost."""
        decision = decided(program, Costs(summaries, request))
        ((node, fragment),) = decision.fragments.items()
        losers = [decision._replace(fragments={node: fragment._replace(plans=[plan])}) for plan in fragment.plans[1:]]
        return [_scheduled(program, summaries, request, loser, True, False) for loser in losers]

    def result_bytes(self, schedule: Schedule) -> float:
        return Footprint(schedule, [Holding(0)] * len(schedule.operands)).result_bytes

    def grid(
        self, schedule: Schedule, indices: Collection[int], cargo: Sequence[Cargo], machines: Machines, fetched: bool
    ) -> tuple[Grid, float]:
        """How to cut a section along some of these indices for a cluster, and the seconds that it should then take."""
        cutter = Cutter(schedule, indices, cargo, machines, self.result_bytes(schedule), fetched)
        return (grid := cutter.choose()), cutter.price(grid).seconds


PLANNER = Planner()


def decided(program: Program, costs: Costs) -> Decision:
    costs.export(outputs := chosen_outputs(program, costs))
    fragments = {node: costs.of(node) for node in costs.formed(outputs)}
    for fragment in fragments.values():
        if fragment.refusal:
            raise PlanError(fragment.refusal)
    return Decision(outputs, fragments, None, tuple(costs.assumed))


def _key(program: Program, summaries: Sequence[Summary], request: Request) -> Hashable:
    firsts: dict[Summary, int] = {}
    twins = tuple([firsts.setdefault(summary, number) for number, summary in enumerate(summaries)])
    facts = facts_of(summaries) if program.has_conditions else None
    return program, request, tuple([summary.bucket for summary in summaries]), twins, facts, constants.current()


def _scheduled(
    program: Program, summaries: Sequence[Summary], request: Request, decision: Decision, exact: bool, fresh: bool
) -> Schedule:
    costs = Costs(summaries, request)
    for node, fragment in decision.fragments.items():
        costs.fragments[node] = costs.described(node, fragment, fresh) if exact else fragment
    schedule = assemble(program, decision.outputs, costs)

    twins = defaultdict(list)
    for number, summary in enumerate(summaries):
        twins[summary].append(number)
    # Whether a matrix is symmetric is known without a further scan only if an einsum has it twice.
    einsums = [fragment for fragment in decision.fragments.values() if fragment.is_einsum]
    factors = [
        [summaries[x.source] for x in f.leaves if isinstance(x, Input) and x.source is not None] for f in einsums
    ]
    ordered = [each for each, f in zip(factors, einsums, strict=True) if any([step.uses_symmetry for step in f.steps])]
    looked_at = {s for each in factors for s in each if each.count(s) > 1}.union(*ordered)
    symmetric = [twins[s][0] for s in twins if s in looked_at and s.symmetric]
    schedule = streamed(guarded(schedule, list(twins.values()), symmetric), list(twins.values()), symmetric)
    if decision.assumed:
        others = [guard for guard in schedule.guards if replace(guard, vital=True) not in decision.assumed]
        schedule = replace(schedule, guards=(*others, *decision.assumed))
    footprint = Footprint(schedule, [Holding(summary.stored) for summary in summaries])
    peak, _ = footprint.peak(schedule.partitions, math.inf, request.threads)
    rejected = []
    if exact and program.query is not None:
        (fragment,) = costs.fragments.values()
        losers = sorted(fragment.plans[1:], key=lambda rival: rival.seconds)
        rejected = [Rejected(_outline(program, program.query, r.steps), r.flops, r.seconds) for r in losers]
    return replace(schedule, peak_bytes=peak, rejected=tuple(rejected))


def _outline(program: Program, query: Query, steps: tuple[Step, ...]) -> str:
    result = Result(len(program.signatures) + len(steps) - 1, (), False)
    return Explanation(Schedule(program, program.signatures, query.sizes, query.labels, steps, (result,))).outline()


def _variants(program: Program, request: Request, limit: float) -> Iterator[Request]:
    yield request
    query, large = program.query, float(limit) / 4
    if query is None:
        yield (request := request._replace(shared_bytes=large))
    if request.scheduler != "default":
        yield request._replace(roomy_bytes=large)
    if query is None:
        yield request._replace(roomy_bytes=large, rounding="written")
    elif request.groups is None and len(query.inputs) > 2 and len(query.sizes) <= _MOST_FUSED_LOOPS:
        yield request._replace(groups=(tuple(range(len(query.inputs))),))


def contraction_of(einsum: Schedule) -> Contraction:
    assert einsum.program is not None and einsum.program.query is not None
    last = einsum.steps[-1]
    return Contraction(einsum.program.query, np.dtype(last.dtype), SEMIRINGS[last.semiring], last.gives == "sparse")
