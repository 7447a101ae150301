"""The work of `einplan run`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import optimizer
from optimizer._cli import flags
from optimizer._cli.inputs import files_of, is_statistics, read_json, read_operands
from optimizer._cli.printing import echo, show
from optimizer._cli.results import check_results, deliver, note_names, target_of
from optimizer._cli.watching import progress_bar
from optimizer._errors import OptionError
from optimizer._frontend.indices import indices_of
from optimizer._logical.semirings import SEMIRINGS
from optimizer._names.labelled import labels_of, names_of
from optimizer._runtime.cluster.workers import connect


def run_query(
    subscripts: str,
    files: Sequence[str],
    out: str | None,
    labels: bool,
    plan: Path | None,
    analyze: bool,
    cluster: str | None,
    parameters: dict[str, Any],
) -> None:
    """`parameters` has all of the command's, among them the shared flags."""
    given_files = files_of(subscripts, files)
    if described := next(filter(is_statistics, given_files), None):
        raise OptionError(f"{described} holds statistics, which are enough to plan but not to run; give a tensor file")
    target, options = target_of(out, labels), flags.query_options(parameters)
    given = None if plan is None else read_json(plan, optimizer.Plan.from_json)
    operands = read_operands(subscripts, given_files, flags.file_options(parameters), "bare")
    if given is not None:
        _check_plan(given, subscripts, operands, options)
    terms = indices_of(subscripts, [len(operand.shape) for operand in operands]).results
    check_results(target, terms)
    # One result that has axes is written block by block.
    streamed = target if len(terms) == 1 and all(terms.values()) else None
    if streamed:
        options["out"] = streamed
        if streamed.path is None and not labels and any([any(names_of(labels_of(x, 0))) for x in operands]):
            echo("note: the result holds positions; --labels writes the names in their place", stderr=True)
    outcome: Any
    with nullcontext() if cluster is None else connect(cluster) as client, progress_bar() as progress:
        options |= {"client": client, "progress": progress}
        if given is not None:
            outcome = given.analyze(*operands, **options) if analyze else given(*operands, **options)
        else:
            outcome = (optimizer.analyze if analyze else optimizer.einsum)(subscripts, *operands, **options)
    if analyze:
        show(outcome.explain(), stderr=True)
        outcome = outcome.result
    if streamed:
        note_names(streamed)
    else:
        chosen = given._bound.program.semiring if given else parameters["semiring"] or "plus_times"
        deliver(outcome, target, terms, SEMIRINGS[chosen].zero != 0)


def _check_plan(given: "optimizer.Plan", subscripts: str, operands: list[Any], options: dict[str, Any]) -> None:
    distinct = options.pop("distinct", False)
    if fixed := options.keys() - {"backend", "threads", "memory_limit_bytes"}:
        raise OptionError(f"--plan already fixes {', '.join(sorted(fixed - {'casting'}))}")
    if not given.computes(subscripts, *operands, distinct=distinct):
        raise OptionError(f"the plan does not compute {subscripts!r} on these shapes: it is {given!r}")
