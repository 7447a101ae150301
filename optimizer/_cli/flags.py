"""The arguments and flags that several commands share."""

from typing import Annotated, Any

from optimizer._cli.declaring import Argument, Option
from optimizer._errors import OptionError

_PLANNING, _FILES = "Planning and running", "Reading files"

Subscripts = Annotated[
    str, Argument(help="An einsum, such as 'ij,jk->ik', or a program in index notation.", show_default=False)
]
Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="For each operand, or once for all: a tensor file, a statistics .json, example:karate, or - for standard "
        "input. NAME=FILE gives an operand by its name.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Scheduler = Annotated[str | None, Option(help="cost (if not given), greedy or default.", rich_help_panel=_PLANNING)]
Estimator = Annotated[str | None, Option(help="auto, uniform, chain, norms or sketch.", rich_help_panel=_PLANNING)]
Backend = Annotated[str | None, Option(help="auto, reference or compiled.", rich_help_panel=_PLANNING)]
Semiring = Annotated[
    str | None,
    Option(help="plus_times, min_plus, max_plus, max_times, max_min, or_and or log.", rich_help_panel=_PLANNING),
]
Distinct = Annotated[
    bool, Option("--distinct", help="Keep only the terms in which all indices differ.", rich_help_panel=_PLANNING)
]
DistinctIndices = Annotated[
    str | None, Option(metavar="IJK", help="Keep only the terms in which these differ.", rich_help_panel=_PLANNING)
]
DType = Annotated[str | None, Option(help="The type to compute in, such as float32.", rich_help_panel=_PLANNING)]
Result = Annotated[str | None, Option(help="The kind of result: auto, dense or sparse.", rich_help_panel=_PLANNING)]
Threads = Annotated[
    int | None, Option(help="By default, the cores that the process is allowed.", rich_help_panel=_PLANNING)
]
MemoryLimit = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Such as 100MB or 2GiB. A run's default is most of what is free.",
        rich_help_panel=_PLANNING,
    ),
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.", rich_help_panel=_PLANNING)
]

SimpleGraph = Annotated[
    bool,
    Option("--simple-graph", help="Read edge lists as undirected 0/1 graphs without loops.", rich_help_panel=_FILES),
]
Format = Annotated[
    str | None,
    Option(help="mtx, tns, npy, npz, h5, parquet, csv, tsv, edges or grid, if not the suffix.", rich_help_panel=_FILES),
]
Shape = Annotated[str | None, Option(help="Such as 100,200, for files that state none.", rich_help_panel=_FILES)]
IndexBase = Annotated[int | None, Option(help="The first index, 0 or 1.", rich_help_panel=_FILES)]
Header = Annotated[bool | None, Option(help="Whether a table has a row of titles.", rich_help_panel=_FILES)]
Values = Annotated[bool | None, Option(help="Whether a table has a column of values.", rich_help_panel=_FILES)]
Names = Annotated[bool, Option("--names", help="Read numeric ids as names.", rich_help_panel=_FILES)]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]A,B,C",
        help="By title or by number from 1: the indices, then any values. NAME is an operand or a file.",
        rich_help_panel=_FILES,
    ),
]


def query_options(parameters: dict[str, Any]) -> dict[str, Any]:
    names = ("scheduler", "estimator", "backend", "semiring", "dtype", "threads")
    options = {name: parameters.get(name) for name in names} | {"output": parameters.get("result")}
    if (limit := parameters.get("memory_limit")) is not None:
        options["memory_limit_bytes"] = _bytes(limit)
    if parameters["distinct"] and parameters["distinct_indices"]:
        raise OptionError("--distinct is for all indices and --distinct-indices for some, so give only one")
    options["distinct"] = parameters["distinct"] or parameters["distinct_indices"]
    if options["dtype"] is not None:
        options["casting"] = "same_kind"
    return {name: value for name, value in options.items() if value is not None}


def _bytes(size: str) -> int:
    from pydantic import ByteSize, FiniteFloat, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize | FiniteFloat).validate_python(size))
    except ValidationError:
        raise OptionError(f"--memory-limit takes a size such as 100MB or 2GiB, not {size!r}") from None


def file_options(parameters: dict[str, Any]) -> dict[str, Any]:
    options = {name: parameters[name] for name in ("simple_graph", "format", "index_base", "header", "values", "names")}
    if (shape := parameters["shape"]) is not None:
        try:
            options["shape"] = tuple(int(size) for size in shape.split(","))
        except ValueError:
            raise OptionError(f"--shape takes whole numbers with commas between, not {shape!r}") from None
    return options | {"columns": parameters["columns"] or ()}
