"""The documentation and the OpenAPI document, against a real server."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import optimizer
from tests.service.running import Server

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_examples_run_as_typed(server, tmp_path):
    text = (DOCS / "service.md").read_text() + (DOCS / "http.md").read_text()
    script = "".join(block for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) if "curl" in block)
    script = "export no_proxy=127.0.0.1\n" + script.replace("http://127.0.0.1:8000", server.url)
    printed = subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert '"value": 6,' in printed
    assert optimizer.load(tmp_path / "paths.mtx").diagonal().tolist() == [2, 2, 3, 1]
    assert any((tmp_path / "restored" / "arrays").iterdir())


def test_the_openapi_examples_work(server):
    document = server.get("/openapi.json").json()
    file = document["paths"]["/v1/tensors/{name}"]["put"]["requestBody"]["content"]["application/octet-stream"]
    assert server.put("/v1/tensors/A?format=mtx", content=file["example"]).is_success
    for route in ("plan", "compare", "run", "jobs"):
        body = document["paths"][f"/v1/{route}"]["post"]["requestBody"]["content"]["application/json"]
        (example,) = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]["examples"]
        assert server.post(f"/v1/{route}", json=example).is_success


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # A request may set itself a deadline that it cannot meet. Its worker is then replaced, which takes a moment.
    expected = '[checks]\nnot_a_server_error.expected-statuses = ["2xx", "3xx", "4xx", "503", "504"]\n'
    (tmp_path / "schemathesis.toml").write_text(expected)
    with Server(tmp_path) as server:
        server.store("A", [[1, 2], [3, 4]])
        arguments = ["run", f"{server.url}/openapi.json", f"--checks={checks}", "--phases=examples,fuzzing"]
        arguments += ["--max-examples=8", "--seed=1", "--suppress-health-check=all"]
        command = [sys.executable, "-m", "schemathesis.cli", *arguments]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert re.search(r"\d{3} generated", ended.stdout)
