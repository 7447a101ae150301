"""The progress bar of a long run."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None] | None]:
    """The function to report to, if stderr is a terminal. A short run shows nothing."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: Any = None

    def show(fraction: float) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(bar.task_ids[0], completed=fraction)
        elif time.monotonic() > started + _QUIET_SECONDS:
            bar = _bar(started, fraction)
            bar.start()

    try:
        yield show
    finally:
        if bar is not None:
            bar.stop()


def _bar(started: float, fraction: float) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    bar.update(bar.add_task("", total=1.0), completed=fraction)
    bar.tasks[0].start_time = started
    return bar
