"""Fitting the cost model's constants to this machine, from timed probes on seeded synthetic tensors."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from optimizer._api.options import Options
from optimizer._api.tensor import Tensor, as_operands
from optimizer._frontend.programs import from_subscripts
from optimizer._frontend.subscripts import parse
from optimizer._planner.constants import Constants
from optimizer._planner.contraction.pricing import Priced, price
from optimizer._planner.contraction.problem import Problem
from optimizer._planner.planner import PLANNER, contraction_of
from optimizer._runtime.call import Call
from optimizer._runtime.task import Recorder
from optimizer._stats.estimators import Sampled

# The probes cannot tell every constant apart, so each is also pulled, with this weight, towards its default.
_PRIOR = 0.2
_TIMING_SECONDS = 0.12
_NUDGE = 1.05


class Probe(NamedTuple):
    subscripts: str
    arrays: tuple[Any, ...]
    options: Options = Options(scheduler="default", backend="compiled", threads=1)


class Observation(NamedTuple):
    seconds: float
    parts: np.ndarray  # the predicted seconds that are due to each constant, at its default


class Fit(NamedTuple):
    constants: Constants
    observations: int
    errors: tuple[float, float]  # the median factor between predicted and measured, before and after


def probes() -> list[Probe]:
    rng = np.random.default_rng(0)

    def sparse(shape: tuple[int, ...], nnz: int, skew: float = 1.0, ones: bool = False) -> Any:
        coordinates = tuple(rng.permutation(n)[(n * rng.random(nnz) ** skew).astype(int)] for n in shape)
        listed = scipy.sparse.coo_array((rng.random(nnz), coordinates), shape=shape)
        listed.sum_duplicates()
        listed.data[:] = 1 if ones else listed.data
        return listed

    n = 30_000
    thin, hubs, graph = sparse((n, n), 150_000), sparse((n, n), 300_000, 2.5), sparse((4000, 4000), 150_000, 2.5, True)
    thick, wide, tiny = sparse((2000, 2000), 300_000), sparse((10**6, 10**6), 10**6), sparse((30, 30), 60)
    cube, small = sparse((5000, 200, 5000), 300_000, 2.0), sparse((1500, 1500), 12_000)
    dense = rng.random
    listed: list[tuple[Any, ...]] = [
        *(("ij,j->i", a, dense(a.shape[1])) for a in (tiny, thin, hubs, thick, wide)),
        *(("ij,jk->ik", a, dense((a.shape[1], k))) for a, k in ((hubs, 16), (thin, 64), (thick, 32), (thick, 100))),
        *(("ij,ik,jk->ij", a, *dense((2, a.shape[0], k))) for a, k in ((hubs, 64), (thick, 16), (thin, 200))),
        *(("ij,jk->ik", a, a) for a in (tiny, small, thin, graph)),
        *(("ij,jk,ik->", a, a, a) for a in (thin, hubs, graph, thick)),
        *(("ij,ij->i", a, b) for a, b in ((thin, hubs), (thick, sparse((2000, 2000), 20_000)))),
        ("ij,i->j", hubs, dense(n)),
        ("ij,ji->", hubs, thin),
        ("ij,jk,ik->ik", graph, graph, graph),
        ("ji,jk->ik", small, small),
        ("ijk,k->ij", cube, dense(5000)),
        ("ijk,ikj->", *[sparse((300, 300, 300), 200_000)] * 2),
        ("ijk,kr->ijr", cube, dense((5000, 16))),
        ("ij,i,i,i,i,j,j->", tiny, *dense((6, 30))),
        ("ij,jk->ik", dense((600, 600)), dense((600, 600))),
        ("ij,jk->ik", dense((n, 128)), dense((128, 16))),
        ("ij,j->i", dense((2000, 2000)), dense(2000)),
        ("bij,bjk->bik", *dense((2, 50_000, 4, 4))),
        ("acb,dbc->ad", dense((100, 150, 150)), dense((100, 150, 150))),
    ]
    found = [Probe(subscripts, tuple(arrays)) for subscripts, *arrays in listed]
    fused = Options(backend="compiled", threads=1)
    found.append(Probe("ikl,kj,lj->ij", (cube, dense((200, 32)), dense((5000, 32))), fused))
    found.append(Probe("ij,j->i", (thin, dense(n)), fused._replace(threads=None)))
    reference = fused._replace(backend="reference")
    found += [Probe("ij,jk,ik->", (a, a, a), reference) for a in (tiny, small)]
    return [*found, Probe("ij,ik,jk->ij", (small, *dense((2, 1500, 64))), reference)]


def observe(probe: Probe) -> Iterator[Observation]:
    tensors = {id(array): Tensor(array) for array in probe.arrays}
    operands = as_operands([tensors[id(array)] for array in probe.arrays])
    program = from_subscripts(parse(probe.subscripts), [o.signature for o in operands], probe.options.meaning, None)
    request = probe.options.request(settings := probe.options._replace(cache=False).settings(), program)
    # Sampling converts layouts, so the statistics come from copies and the first run pays for its own.
    summaries = [operand.summary() for operand in as_operands(probe.arrays)]
    schedule = PLANNER.plan(program, summaries, request, cache=False, exact=False)
    problem, steps = Problem(contraction_of(schedule), summaries, request, Sampled, Constants()), schedule.steps
    priced = price(problem, steps)
    call, first = Call(PLANNER, replace(schedule, steps=priced.steps), request, given=True), Recorder()
    call.run(operands, settings, first)
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS or len(times) < 3:
        started = perf_counter()
        call.run(operands, settings)
        times.append(perf_counter() - started)

    nudged = []
    for name, value in asdict(Constants()).items():
        problem.take(replace(Constants(), **{name: value * _NUDGE}))
        nudged.append(price(problem, steps))
    warm = "reference_seconds" if probe.options.backend == "reference" else "seconds"
    measured = {
        warm: statistics.median(times),
        "conversion_seconds": first.phases["conversion"],
        "compile_seconds": first.phases["compilation"],
    }
    for field, seconds in measured.items():
        predicted = _total(priced, field)
        if seconds and predicted > (1e-3 if field == "conversion_seconds" else 0):
            parts = np.array([_total(other, field) - predicted for other in nudged]) / (_NUDGE - 1)
            yield Observation(seconds, np.maximum(parts, 0))


def _total(priced: Priced, field: str) -> float:
    return sum(getattr(step.estimate, field) for step in priced.steps)


def fit(observations: list[Observation]) -> Fit:
    """Least squares on logarithms, so that a short probe counts as much as a long one and constants stay positive."""
    from scipy.optimize import least_squares

    parts = np.array([observation.parts for observation in observations])
    seconds = np.array([observation.seconds for observation in observations])

    def errors(logs: np.ndarray) -> np.ndarray:
        return np.log((parts @ np.exp(logs) + 1e-12) / seconds)

    start = np.zeros(parts.shape[1])
    logs = least_squares(lambda x: np.append(errors(x), _PRIOR * x), start, loss="soft_l1", f_scale=0.5).x
    fitted = {
        name: value * float(np.exp(x)) for (name, value), x in zip(asdict(Constants()).items(), logs, strict=True)
    }
    before, after = (float(np.exp(np.median(np.abs(errors(x))))) for x in (start, logs))
    return Fit(Constants(**fitted), len(observations), (before, after))


def calibrate(track: Callable[[list[Probe]], Any] = iter) -> Fit:
    """`track` wraps the list of probes, to show progress."""
    listed = probes()
    list(observe(listed[0]))  # loads LLVM, which is no part of any one compile
    return fit([observation for probe in track(listed) for observation in observe(probe)])
