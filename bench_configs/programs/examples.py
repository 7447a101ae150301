"""The scripts here time the programs in docs/examples, as they are written there."""

import runpy
from pathlib import Path
from types import SimpleNamespace

# What each warm median may take.
SECONDS = 1.0


def example(name: str) -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / f"{name}.py")))
