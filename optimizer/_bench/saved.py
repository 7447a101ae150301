"""A run's JSON, and regressions against an earlier one."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import psutil

from optimizer._bench.report import Figure, Report
from optimizer._errors import FileAccessError, FileFormatError, OptionError
from optimizer._machine import cores

FORMAT_VERSION = 1
_PACKAGES = (
    *("einplan", "numpy", "scipy", "llvmlite", "opt_einsum", "cotengra", "python-graphblas"),
    *("duckdb", "sesum", "pyttb", "sparse", "pytblis", "numba", "distributed", "torch"),
)


def hardware() -> dict[str, str | int]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):  # only Linux has the file, and not every architecture names a model
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    memory = psutil.virtual_memory().total
    return {"processor": processor, "cores": cores(), "memory_bytes": memory, "system": platform.platform()}


def to_json(report: Report, title: str, cache: bool) -> str:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    heading = {"version": FORMAT_VERSION, "title": title, "hardware": hardware(), "software": versions, "cache": cache}
    return json.dumps(heading | asdict(report), indent=1, default=lambda scalar: scalar.item())


class Baseline:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {fields['version']!r}, not {FORMAT_VERSION}")
            self._figures = {f["name"]: float(f["value"]) for f in fields["figures"]}
            self._conditions = fields["synthetic"], fields["cache"]
        except OSError as error:
            raise FileAccessError(f"{path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError) as error:
            raise FileFormatError(f"{path} is not a saved benchmark run: {error}") from None

    def regressions(self, report: Report, cache: bool, tolerance: float) -> list[str]:
        """Only ratios and counts are compared, since times belong to one machine on one day."""
        if (report.synthetic, cache) != self._conditions:
            raise OptionError(f"{self._path} was run with another choice of --data or --no-cache")
        return [
            f"{figure.name} regressed from {self._figures[figure.name]:.3g} to {figure.value:.3g}"
            for figure in report.figures
            if not figure.unit and figure.name in self._figures and self._is_worse(figure, 1 + tolerance)
        ]

    def _is_worse(self, figure: Figure, factor: float) -> bool:
        before = self._figures[figure.name]
        return figure.value * factor < before if figure.higher_is_better else figure.value > before * factor
