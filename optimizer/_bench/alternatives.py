"""The plans that `cost` could have chosen instead."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import optimizer
from optimizer._api.options import Options
from optimizer._api.tensor import summaries_of
from optimizer._errors import PlanError
from optimizer._planner import constants
from optimizer._planner.contraction.pricing import price
from optimizer._planner.contraction.problem import Problem
from optimizer._planner.planner import PLANNER, contraction_of
from optimizer._stats.estimators import ESTIMATORS

_MOST_PATHS = 5


class Alternative(NamedTuple):
    names: list[str]  # every way of planning that led to it
    plan: optimizer.Plan
    seconds: float  # predicted, by one estimator for all


def alternatives(subscripts: str, tensors: list[optimizer.Tensor], options: dict[str, Any]) -> list[Alternative]:
    """Distinct plans, the chosen one first."""
    plans = {"cost": optimizer.plan(subscripts, *tensors, **options)}
    ways: dict[str, dict[str, Any]] = {name: {"scheduler": name} for name in ("default", "greedy")}
    ways |= {name: {"estimator": name} for name in ("uniform", "chain", "sketch")}
    ways["fused"] = {"optimize": [tuple(range(len(tensors)))]}
    ways |= {f"path {path}".replace(", ", ","): {"optimize": path} for path in _pairwise_paths(subscripts)}
    for name, way in ways.items():
        with suppress(PlanError):
            plans[name] = optimizer.plan(subscripts, *tensors, **options | way)

    schedule, summaries = plans["cost"]._schedule, summaries_of(tensors)
    request = (chosen := Options(**options)).request(chosen.settings())
    problem = Problem(contraction_of(schedule), summaries, request, ESTIMATORS["sketch"][1], constants.current())
    for number, rival in enumerate(PLANNER.rivals(plans["cost"]._program, summaries, request), 1):
        plans[f"rejected {number}"] = optimizer.Plan(rival, Options(**options))

    distinct: dict[Any, Alternative] = {}
    for name, plan in plans.items():
        if (steps := tuple([step.bare() for step in plan._schedule.steps])) not in distinct:
            distinct[steps] = Alternative([], plan, price(problem, steps).seconds)
        distinct[steps].names.append(name)
    return list(distinct.values())


def _pairwise_paths(subscripts: str) -> Iterator[list[tuple[int, int]]]:
    """A seeded sample of the paths that join tensors with an index in common, wherever there are such."""
    rng = random.Random(0)
    seen: set[frozenset[frozenset[int]]] = set()
    for _ in range(8 * _MOST_PATHS):
        live = [(set(term), frozenset([n])) for n, term in enumerate(subscripts.split("->")[0].split(","))]
        path, tree = [], set()
        while len(live) > 1:
            pairs = [(a, b) for b in range(len(live)) for a in range(b)]
            a, b = rng.choice([(a, b) for a, b in pairs if live[a][0] & live[b][0]] or pairs)
            second, first = live.pop(b), live.pop(a)
            live.append((first[0] | second[0], first[1] | second[1]))
            path.append((a, b))
            tree.add(live[-1][1])
        if path and frozenset(tree) not in seen and len(seen) < _MOST_PATHS:
            seen.add(frozenset(tree))
            yield path
