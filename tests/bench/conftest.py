import json

import pytest
from typer.testing import CliRunner

from optimizer._cli import app


@pytest.fixture
def bench(tmp_path):
    def run(config, *flags, exit_code=0):
        (tmp_path / "c.toml").write_text(config)
        arguments = ["bench", tmp_path / "c.toml", "--out", tmp_path / "out", *flags]
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == exit_code, done.output
        return json.loads((tmp_path / "out" / "c.json").read_text())

    return run
