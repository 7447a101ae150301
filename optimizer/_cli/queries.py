"""The commands that take an einsum or a tensor: plan, run, compare and stats."""

from pathlib import Path
from typing import Annotated, Any

import optimizer
from optimizer._cli import flags
from optimizer._cli.declaring import Argument, Option
from optimizer._cli.printing import echo, show


def plan(
    subscripts: flags.Subscripts,
    files: flags.Files,
    json: flags.Json = False,
    loops: Annotated[bool, Option("--loops", help="Show the generated loops.")] = False,
    scheduler: flags.Scheduler = None,
    estimator: flags.Estimator = None,
    semiring: flags.Semiring = None,
    distinct: flags.Distinct = False,
    distinct_indices: flags.DistinctIndices = None,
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
    operands = _operands(parameters := dict(locals()))
    chosen = optimizer.plan(subscripts, *operands, **flags.query_options(parameters))
    if json:
        echo(chosen.to_json())
    else:
        show(chosen.explain(loops=loops))


def run(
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
    distinct: flags.Distinct = False,
    distinct_indices: flags.DistinctIndices = None,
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
    parameters = dict(locals())
    from optimizer._cli.running import run_query

    run_query(subscripts, files, out, labels, plan, analyze, cluster, parameters)


def compare(
    subscripts: flags.Subscripts,
    files: flags.Files,
    json: flags.Json = False,
    max_seconds: Annotated[float, Option(min=0, help="Skip running a plan predicted to take longer.")] = 30.0,
    estimator: flags.Estimator = None,
    backend: flags.Backend = None,
    semiring: flags.Semiring = None,
    distinct: flags.Distinct = False,
    distinct_indices: flags.DistinctIndices = None,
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
    operands = _operands(parameters := dict(locals()))
    comparison = optimizer.compare(subscripts, *operands, max_seconds=max_seconds, **flags.query_options(parameters))
    if json:
        echo(comparison.to_json())
    else:
        show(str(comparison))


def stats(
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
    parameters = dict(locals())
    from optimizer._cli.inputs import read_one

    echo(optimizer.stats(read_one(file, flags.file_options(parameters))).to_json())


def _operands(parameters: dict[str, Any]) -> list[Any]:
    from optimizer._cli.inputs import files_of, read_operands

    subscripts = parameters["subscripts"]
    return read_operands(subscripts, files_of(subscripts, parameters["files"]), flags.file_options(parameters))
