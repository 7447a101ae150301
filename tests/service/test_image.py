"""The Dockerfile's commands, run on loopback without Docker, in the environment that Kubernetes would give them."""

import json
import os
import re
import shutil
import site
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.service.running import eventually

ROOT = Path(__file__).parents[2]


def instructions(word):
    return re.findall(rf"(?m)^{word} (.*)$", (ROOT / "Dockerfile").read_text())


def test_the_image_installs_starts_and_passes_its_health_check(tmp_path):
    (source := tmp_path / "source").mkdir()
    for *patterns, target in [line.split() for line in instructions("COPY") if "--from" not in line]:
        for path in [path for pattern in patterns for path in ROOT.glob(pattern)]:
            copy = shutil.copytree if path.is_dir() else shutil.copy
            copy(path, source / target)
    # To save a minute, the dependencies and pip are this environment's. Only einplan is built and installed.
    shared = {"PYTHONPATH": os.pathsep.join(site.getsitepackages()), "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    outside = os.environ | shared | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    install = instructions("RUN")[0].replace("/opt", str(tmp_path)).replace("-m venv", "-m venv --without-pip")
    install = install.replace("bin/pip", "bin/python -m pip")
    subprocess.run(install, shell=True, check=True, cwd=source, env=outside | {"PIP_IGNORE_INSTALLED": "1"})
    shutil.rmtree(source)

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    settings = dict(pair.replace("/opt", str(tmp_path)).split("=") for pair in instructions("ENV")[0].split())
    settings["PATH"] = settings["PATH"].replace("$PATH", os.environ["PATH"])
    settings |= {"EINPLAN_HOST": "127.0.0.1", "EINPLAN_DATA_DIR": str(tmp_path / "data"), "EINPLAN_WORKERS": "1"}
    settings |= {"EINPLAN_TOKEN": "secret", "WEB_CONCURRENCY": "4", "http_proxy": f"http://127.0.0.1:{port}/nowhere"}
    inside = {"cwd": tmp_path, "env": outside | settings | {"EINPLAN_PORT": str(port), "no_proxy": ""}}
    check = json.loads(instructions("HEALTHCHECK")[0].partition("CMD ")[2])
    assert subprocess.run(check, capture_output=True, **inside).returncode == 1

    linked = {"env": inside["env"] | {"EINPLAN_PORT": "tcp://127.0.0.1:8000"}}
    with subprocess.Popen([*json.loads(instructions("CMD")[0]), f"--port={port}"], **inside | linked) as server:
        try:
            eventually(
                lambda: server.poll() is not None or not subprocess.run(check, capture_output=True, **inside).returncode
            )
            assert "einplan" in httpx.get(f"http://127.0.0.1:{port}/", trust_env=False).text
        finally:
            server.terminate()
    assert server.returncode == 0 and (tmp_path / "einplan" / "bin" / "einplan").exists()
