"""A config's own Python file, whose `measure(data)` returns the rows."""

import importlib
import sys
from pathlib import Path

from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.worker import Stopped
from optimizer._errors import MissingFileError

_SCRIPT_SECONDS = 300.0


def measure(run: Run) -> None:
    script = run.config.script
    if script is None or not script.is_file():
        raise MissingFileError(f"the script {script} does not exist")
    run.announce(script.name)
    with run.worker(fresh=True) as worker:
        try:
            seconds = run.config.max_seconds or _SCRIPT_SECONDS
            run.report.tables["Results"] = worker.call(seconds, _rows, script, run.store.data)
        except Stopped as stop:
            run.report.failures.append(f"{script.name}: {stop}")


def _rows(script: Path, data: Path | None) -> list[Row]:
    # Imported by name, so that the processes which the script starts can import it too.
    sys.path.insert(0, str(script.parent))
    rows = importlib.import_module(script.stem).measure(data)
    return [{str(column): value for column, value in row.items()} for row in rows]
