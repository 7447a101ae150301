"""The progress bar of a long run."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None] | None]:
    """The function to report to, if stderr is a terminal. A short run shows nothing."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task, due = bar.add_task("", total=1.0), time.monotonic() + _QUIET_SECONDS

    def show(fraction: float) -> None:
        bar.update(task, completed=fraction)
        if time.monotonic() > due:
            bar.start()

    try:
        yield show
    finally:
        bar.stop()
