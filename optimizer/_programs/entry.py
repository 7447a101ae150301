"""The public verbs. They take a program wherever they take subscripts, and hand a plain einsum straight on."""

import os
from collections.abc import Sequence
from functools import partial, wraps
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api import compare as einsum_compare
from optimizer._api import einsum as einsum_run
from optimizer._api import plan as einsum_plan
from optimizer._api.options import Options, parse_options
from optimizer._api.profile import Profile
from optimizer._api.tensor import as_operands, summaries_of
from optimizer._errors import ShapeError
from optimizer._files import loading
from optimizer._frontend.subscripts import split_arguments
from optimizer._programs.delivery import Destination
from optimizer._programs.design import design
from optimizer._programs.indices import indices_of
from optimizer._programs.lazy import EXPRESSION_OPTIONS, Lazy, contract, substitute
from optimizer._programs.plan import ProgramPlan
from optimizer._programs.prepared import Log, prepare, signatures_of
from optimizer._programs.profile import profile_of
from optimizer._programs.program import Program, Signature, from_lazy, from_text
from optimizer._programs.text import is_program, parse_program

_plain_einsum = einsum_run.einsum
# Lends a verb the signature and docstring of its plain form. Its own module stays, so that it can be pickled.
_documented_as = partial(wraps, assigned=("__doc__",))


@_documented_as(_plain_einsum)
def einsum(subscripts: Any, /, *operands: Any, **options: Any) -> Any:
    if type(subscripts) is Lazy or Lazy in map(type, operands):
        return _lazily(subscripts, operands, options)
    if is_program(subscripts):
        return _run("einsum", subscripts, operands, options, None)[0]
    return _plain_einsum(subscripts, *operands, **options)


def compute(expressions: Any, /, **options: Any) -> Any:
    """The value of a lazy array. A list of them is planned as one program, and gives a tuple.

    The options are those of `einsum`, but for `dtype` and `semiring`, which belong to the expression.
    """
    return _run("compute", expressions, None, options, None)[0]


@_documented_as(einsum_run.analyze)
def analyze(subscripts: Any, /, *operands: Any, **options: Any) -> Profile:
    source = _program_in(subscripts, operands, options)
    if source is None:
        return einsum_run.analyze(subscripts, *operands, **options)
    log = Log()
    return profile_of(*_run("analyze", source, operands if is_program(source) else None, options, log), log)


@_documented_as(einsum_plan.plan)
def plan(subscripts: Any, /, *operands: Any, **options: Any) -> einsum_plan.Plan:
    source = _program_in(subscripts, operands, options)
    if source is None:
        return einsum_plan.plan(subscripts, *operands, **options)
    arrays, planner = _planner(source, operands, _checked("plan", options))
    return planner(arrays, options)


@_documented_as(einsum_compare.compare)
def compare(subscripts: Any, /, *operands: Any, max_seconds: float = 30.0, **options: Any) -> einsum_compare.Comparison:
    source = _program_in(subscripts, operands, options)
    if source is None:
        return einsum_compare.compare(subscripts, *operands, max_seconds=max_seconds, **options)
    arrays, planner = _planner(source, operands, _checked("compare", options))
    return einsum_compare.compare_plans(planner, arrays, max_seconds, options)


@_documented_as(loading.load_operands)
def load_operands(
    subscripts: str, *paths: str | os.PathLike[str], **options: Any
) -> tuple[list[Any], dict[str, list[str]]]:
    if not is_program(subscripts):
        return loading.load_operands(subscripts, *paths, **options)
    parse_program(subscripts).check_count(len(paths))
    indices = indices_of(subscripts)
    arrays, names = loading.load_operands(",".join(indices.operands), *paths, **options)
    return arrays, {label: names[letter] for label, letter in indices.letters.items() if letter in names}


def _lazily(subscripts: Any, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    if is_program(subscripts):
        return substitute(subscripts, operands, options)
    return contract(*split_arguments(subscripts, tuple(operands)), options)


def _program_in(first: Any, rest: Sequence[Any], options: dict[str, Any]) -> Any:
    """Program text, lazy arrays, or None for a plain einsum. Options that a lazy einsum takes leave `options`."""
    if not rest and (type(first) is Lazy or (isinstance(first, list | tuple) and Lazy in map(type, first))):
        return first
    if type(first) is Lazy or Lazy in map(type, rest):
        return _lazily(first, rest, {name: options.pop(name) for name in EXPRESSION_OPTIONS if name in options})
    return first if is_program(first) else None


def _checked(verb: str, given: dict[str, Any]) -> Options:
    options = parse_options(verb, given)
    if given:
        options._replace(dtype=None, optimize=True).request([np.dtype(float)])
    return options


def _run(
    verb: str, source: Any, arrays: Sequence[Any] | None, given: dict[str, Any], log: Log | None
) -> tuple[Any, Program]:
    """`source` is text if there are `arrays`, and otherwise lazy."""
    destination = Destination(given.pop("out", None), given.pop("order", "K"), given.get("casting", "safe"))
    options = _checked(verb, given)
    program = None
    if arrays is None:
        program, arrays = from_lazy(source, options, lift_numbers=log is None)
    started = perf_counter()
    operands = as_operands(arrays, options.memory_limit_bytes)
    if log:
        log.phases["conversion"] += perf_counter() - started
    if program is None:
        program = from_text(source, signatures_of(operands), options)
    elif program.signatures != signatures_of(operands):
        raise ShapeError("an array has changed its shape or type since it was made lazy")
    destination.check(program)
    return destination.deliver(prepare(program, operands, options, log).run(operands, options, log)), program


def _planner(source: Any, operands: Sequence[Any], options: Options) -> tuple[Sequence[Any], einsum_compare.Planner]:
    """The program's operands, and a function that plans it for those or for `Tensor`s of them."""
    lazy_program = None
    if not is_program(source):
        lazy_program, operands = from_lazy(source, options, lift_numbers=False)

    def planner(arrays: Sequence[Any], given: dict[str, Any]) -> einsum_plan.Plan:
        chosen, summaries = Options(**given), summaries_of(arrays)
        signatures = [Signature(summary.shape, summary.dtype.name, summary.sparse) for summary in summaries]
        program = lazy_program or from_text(source, signatures, chosen)
        return ProgramPlan(design(program, summaries, chosen), chosen, arrays if lazy_program else ())

    return operands, planner
