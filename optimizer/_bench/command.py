"""Running configs from end to end."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from optimizer._bench.caches import private_cache
from optimizer._bench.config import Config, read_config
from optimizer._bench.display import draw_chart, print_report
from optimizer._bench.report import Report
from optimizer._bench.run import Run
from optimizer._bench.saved import Baseline, to_json
from optimizer._bench.store import Store
from optimizer._bench.suites import SUITES, comparisons, release, script
from optimizer._errors import FileAccessError, OptionError
from optimizer._runtime.cluster.workers import connect

_WIDE = 240


class Choices(NamedTuple):
    data: Path | None
    out: Path
    only: list[str]
    contenders: list[str]
    cache: bool
    baseline: Path | None
    tolerance: float
    cluster: str | None = None


def run_configs(paths: list[Path], choices: Choices) -> bool:
    """Whether nothing failed. Configs and baselines are all read first, so that a mistake in one costs no time."""
    configs = {path: config for path in paths if (config := _chosen(path, choices.only))}
    if not configs:
        raise OptionError(f"no case matches --only {','.join(choices.only)}")
    if len({path.stem for path in configs}) < len(configs):
        raise OptionError("two configs have the same file name, so their results would overwrite each other")
    if choices.cluster is not None:
        if local := [path for path, config in configs.items() if config.script or config.suite != "workloads"]:
            raise OptionError(f"--cluster applies to the suite `workloads`, which {local[0]} does not use")
        connect(choices.cluster).close()
    for path, config in configs.items():
        if config.compare:
            release.other_checkout()
        if any(case.workers for case in config.case) and not find_spec("distributed"):
            raise OptionError(f"{path} starts a cluster, which needs Dask: install einplan with its `dask` extra")
    saved = choices.baseline
    baselines = {p: Baseline(saved / f"{p.stem}.json" if saved.is_dir() else saved) for p in configs} if saved else {}
    try:
        choices.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"{choices.out}: {error.strerror}") from None
    passed = True
    with private_cache(), tempfile.TemporaryDirectory(prefix="einplan-bench-") as folder:
        store = Store(Path(folder), choices.data and choices.data.resolve())
        for path, config in configs.items():
            report = _measure(config, store, choices)
            try:
                if baselines:
                    report.failures += baselines[path].regressions(report, choices.cache, choices.tolerance)
            finally:
                _publish(report, config.title or path.stem, path.stem, choices)
            passed &= not report.failures
    return passed


def _chosen(path: Path, only: list[str]) -> Config | None:
    config = read_config(path)
    if config.script:
        return config if not only or any(word in path.stem for word in only) else None
    if config.suite not in SUITES:
        raise OptionError(f"{path}: suite must be one of {', '.join(SUITES)}, not {config.suite!r}")
    if config.compare:
        return config if comparisons.choose(config, only) else None
    wanted = {case.name for word in only for case in config.named(word)}
    cases = tuple(case for case in config.case if not only or case.name in wanted)
    return config.model_copy(update={"case": cases}) if cases else None


def _measure(config: Config, store: Store, choices: Choices) -> Report:
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("", total=None)

        def show(done: int, total: int, activity: str) -> None:
            progress.update(task, completed=done, total=total, description=activity)
            if not console.is_terminal:
                console.out(f"[{done + 1}/{total}] {activity}")

        run = Run(config, store, choices.contenders, choices.cache, show, choices.cluster, choices.only)
        (script.measure if config.script else SUITES[config.suite])(run)
    return run.report


def _publish(report: Report, title: str, stem: str, choices: Choices) -> None:
    print_report(report, title, Console() if Console().is_terminal else Console(width=_WIDE))
    try:
        (choices.out / f"{stem}.json").write_text(to_json(report, title, choices.cache), "utf-8")
        with (choices.out / f"{stem}.md").open("w", encoding="utf-8") as file:
            print_report(report, title, Console(file=file, width=_WIDE, force_terminal=False))
        if not find_spec("matplotlib"):
            Console(stderr=True).out("note: the chart needs matplotlib, which the extra `bench` installs")
        elif report.figures:
            draw_chart(report, title, choices.out / f"{stem}.svg")
    except OSError as error:
        raise FileAccessError(f"{error.filename}: {error.strerror}") from None
    Console(stderr=True).out(f"saved {choices.out / stem}.*")
