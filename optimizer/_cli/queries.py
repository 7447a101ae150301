"""The commands that take an einsum or a tensor: plan, run, compare and stats."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Context, Option

import optimizer
from optimizer._cli import flags
from optimizer._cli.inputs import files_of, is_statistics, read_json, read_one, read_operands
from optimizer._cli.results import check_results, deliver, note_names, target_of
from optimizer._cli.watching import progress_bar
from optimizer._errors import OptionError
from optimizer._frontend.indices import indices_of
from optimizer._logical.semirings import SEMIRINGS
from optimizer._names.labelled import labels_of, names_of
from optimizer._runtime.cluster.workers import connect


def plan(
    context: Context,
    subscripts: flags.Subscripts,
    files: flags.Files,
    json: flags.Json = False,
    loops: Annotated[bool, Option("--loops", help="Show the generated loops.")] = False,
    scheduler: flags.Scheduler = None,
    estimator: flags.Estimator = None,
    semiring: flags.Semiring = None,
    dtype: flags.DType = None,
    result: flags.Result = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    simple_graph: flags.SimpleGraph = False,
    format: flags.Format = None,
    shape: flags.Shape = None,
    index_base: flags.IndexBase = None,
    header: flags.Header = None,
    values: flags.Values = None,
    names: flags.Names = False,
    columns: flags.Columns = None,
) -> None:
    """Show the plan for an einsum, without running it."""
    operands = read_operands(subscripts, files_of(subscripts, files), flags.file_options(context.params))
    chosen = optimizer.plan(subscripts, *operands, **flags.query_options(context.params))
    if json:
        typer.echo(chosen.to_json())
    else:
        _show(chosen.explain(loops=loops))


def run(
    context: Context,
    subscripts: flags.Subscripts,
    files: flags.Files,
    out: Annotated[
        str | None,
        Option("--out", "-o", help="Save the result; the suffix picks the format. - or FORMAT:- is standard output."),
    ] = None,
    labels: Annotated[bool, Option("--labels", help="Write the names themselves in the table.")] = False,
    plan: Annotated[Path | None, Option(help="Follow this plan, from `einplan plan --json`.")] = None,
    analyze: Annotated[bool, Option("--analyze", help="Show estimates beside actuals, on stderr.")] = False,
    scheduler: flags.Scheduler = None,
    estimator: flags.Estimator = None,
    backend: flags.Backend = None,
    semiring: flags.Semiring = None,
    dtype: flags.DType = None,
    result: flags.Result = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    cluster: flags.Cluster = None,
    simple_graph: flags.SimpleGraph = False,
    format: flags.Format = None,
    shape: flags.Shape = None,
    index_base: flags.IndexBase = None,
    header: flags.Header = None,
    values: flags.Values = None,
    names: flags.Names = False,
    columns: flags.Columns = None,
) -> None:
    """Run an einsum on files. A scalar result is printed alone on stdout."""
    given_files = files_of(subscripts, files)
    if described := next(filter(is_statistics, given_files), None):
        raise OptionError(f"{described} holds statistics, which are enough to plan but not to run; give a tensor file")
    target, options = target_of(out, labels), flags.query_options(context.params)
    given = None if plan is None else read_json(plan, optimizer.Plan.from_json)
    operands = read_operands(subscripts, given_files, flags.file_options(context.params))
    if given is not None:
        _check_plan(given, subscripts, operands, options)
    terms = indices_of(subscripts, [len(operand.shape) for operand in operands]).results
    check_results(target, terms)
    # One result that has axes is written block by block.
    streamed = target if len(terms) == 1 and all(terms.values()) else None
    if streamed:
        options["out"] = streamed
        if streamed.path is None and not labels and any([any(names_of(labels_of(x, 0))) for x in operands]):
            typer.echo("note: the result holds positions; --labels writes the names in their place", err=True)
    outcome: Any
    with nullcontext() if cluster is None else connect(cluster) as client, progress_bar() as progress:
        options |= {"client": client, "progress": progress}
        if given is not None:
            outcome = given.analyze(*operands, **options) if analyze else given(*operands, **options)
        else:
            outcome = (optimizer.analyze if analyze else optimizer.einsum)(subscripts, *operands, **options)
    if analyze:
        _show(outcome.explain(), stderr=True)
        outcome = outcome.result
    if streamed:
        note_names(streamed)
    else:
        chosen = given._bound.program.semiring if given else semiring or "plus_times"
        deliver(outcome, target, terms, SEMIRINGS[chosen].zero != 0)


def _check_plan(given: optimizer.Plan, subscripts: str, operands: list[Any], options: dict[str, Any]) -> None:
    if fixed := options.keys() - {"backend", "threads", "memory_limit_bytes"}:
        raise OptionError(f"--plan already fixes {', '.join(sorted(fixed - {'casting'}))}")
    if not given.computes(subscripts, *operands):
        raise OptionError(f"the plan does not compute {subscripts!r} on these shapes: it is {given!r}")


def compare(
    context: Context,
    subscripts: flags.Subscripts,
    files: flags.Files,
    json: flags.Json = False,
    max_seconds: Annotated[float, Option(min=0, help="Skip running a plan predicted to take longer.")] = 30.0,
    estimator: flags.Estimator = None,
    backend: flags.Backend = None,
    semiring: flags.Semiring = None,
    dtype: flags.DType = None,
    result: flags.Result = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    simple_graph: flags.SimpleGraph = False,
    format: flags.Format = None,
    shape: flags.Shape = None,
    index_base: flags.IndexBase = None,
    header: flags.Header = None,
    values: flags.Values = None,
    names: flags.Names = False,
    columns: flags.Columns = None,
) -> None:
    """Set the schedulers side by side: predicted from statistics, and timed on tensors."""
    operands = read_operands(subscripts, files_of(subscripts, files), flags.file_options(context.params))
    comparison = optimizer.compare(
        subscripts, *operands, max_seconds=max_seconds, **flags.query_options(context.params)
    )
    if json:
        typer.echo(comparison.to_json())
    else:
        _show(str(comparison))


def stats(
    context: Context,
    file: Annotated[str, Argument(help="A tensor file.", show_default=False)],
    simple_graph: flags.SimpleGraph = False,
    format: flags.Format = None,
    shape: flags.Shape = None,
    index_base: flags.IndexBase = None,
    header: flags.Header = None,
    values: flags.Values = None,
    names: flags.Names = False,
    columns: flags.Columns = None,
) -> None:
    """Print a tensor's statistics as JSON, which `plan` and the server take in its place."""
    typer.echo(optimizer.stats(read_one(file, flags.file_options(context.params))).to_json())


def _show(text: str, stderr: bool = False) -> None:
    console = Console(stderr=stderr, highlight=False, soft_wrap=True)
    styled = console.render_str(text, markup=False, emoji=False)
    styled.highlight_regex(r"(?m)^(step \d+|scheduler .*|default|greedy|cost|rejected|phases)\b", "bold")
    styled.highlight_regex(r"(?m)^  actual .*", "green")
    console.print(styled)
