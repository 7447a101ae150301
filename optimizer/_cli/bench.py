"""`einplan bench`."""

from pathlib import Path
from typing import Annotated

from optimizer._cli.declaring import Argument, Option


def bench(
    configs: Annotated[list[Path], Argument(metavar="CONFIG.toml...", help="Such as bench_configs/workloads.toml.")],
    data: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="The real data sets. Without it, synthetic data.")
    ] = None,
    out: Annotated[Path, Option(help="The folder for each config's table, JSON and chart.")] = Path("bench-results"),
    only: Annotated[str, Option(help="Cases, groups or parts of names, with commas between.")] = "",
    contenders: Annotated[str, Option(help="Such as cost,default,scipy. `peers` stands for all of a case's.")] = "",
    no_cache: Annotated[bool, Option("--no-cache", help="Plan and compile anew in every workload call.")] = False,
    baseline: Annotated[Path | None, Option(help="An earlier run's folder or JSON. Exit 1 on a regression.")] = None,
    tolerance: Annotated[float, Option(min=0, help="The share by which a ratio may worsen.")] = 0.25,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run einplan's side of the workloads on this Dask scheduler.")
    ] = None,
) -> None:
    """Run benchmark configs against the installed peers. Exits 1 if results differ or a ratio regresses."""
    from optimizer._bench.command import Choices, run_configs

    cases, names = ([word.strip() for word in text.split(",") if word.strip()] for text in (only, contenders))
    if not run_configs(configs, Choices(data, out, cases, names, not no_cache, baseline, tolerance, cluster)):
        raise SystemExit(1)
