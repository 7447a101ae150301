"""A real `einplan serve` process on loopback, and the requests that tests make of it."""

import io
import os
import re
import socket
import subprocess
import sys
import time

import httpx
import numpy as np
import psutil
import scipy.sparse

# Every index meets every other, so any plan takes about 300**6 steps.
ENDLESS = {"einsum": "ab,ac,ad,ae,af,bc,bd,be,bf,cd,ce,cf,de,df,ef->", "tensors": ["clique"] * 15}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def file_of(array):
    """The format's name, and the bytes."""
    stream, sparse = io.BytesIO(), scipy.sparse.issparse(array)
    (scipy.sparse.save_npz if sparse else np.save)(stream, array)
    return "npz" if sparse else "npy", stream.getvalue()


def command(folder, *flags, first=""):
    """`first` is Python code to run in the server's process before it starts."""
    start = ["-c", f"{first}; import optimizer._cli as cli; cli.main()"] if first else ["-m", "optimizer._cli"]
    return [sys.executable, *start, "serve", "--port=0", f"--data-dir={folder / 'data'}", *flags]


class Server(httpx.Client):
    def __init__(self, folder, *flags, first="", **environment):
        self.data, self.log = folder / "data", folder / "log"
        with self.log.open("w") as log:
            arguments = command(folder, "--workers=1", "--grace-seconds=1", *flags, first=first)
            self.process = subprocess.Popen(arguments, stderr=log, env=os.environ | environment)
        self.url = eventually(self._address)
        super().__init__(base_url=self.url, trust_env=False, timeout=120)

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        return (match := re.search(r"http://127[\d.]+:\d+ ", self.log.read_text())) and match[0].strip()

    def __exit__(self, *details):
        super().__exit__(*details)
        self.process.terminate()
        self.process.wait()

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def runner(self):
        return max(self.workers(), key=psutil.Process.nice)

    def folders(self):
        return set((self.data / "arrays").iterdir())

    def store(self, name, array):
        format, content = file_of(array)
        return self.put(f"/v1/tensors/{name}", params={"format": format}, content=content).raise_for_status().json()

    def upload(self, name, text, format="csv", **options):
        return self.put(f"/v1/tensors/{name}", params={"format": format, **options}, content=text).raise_for_status()

    def connection(self, method, path, body=b"", length=None, headers=""):
        """A socket on which the request has been sent."""
        connection = socket.create_connection((self.base_url.host, self.base_url.port))
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{headers}"
        connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        return connection

    def fetch(self, name):
        content = self.get(f"/v1/tensors/{name}/data").raise_for_status().content
        with np.load(io.BytesIO(content)) as arrays:
            return scipy.sparse.load_npz(io.BytesIO(content)) if "format" in arrays else next(iter(arrays.values()))

    def run(self, einsum, *tensors, **options):
        return self.post("/v1/run", json={"einsum": einsum, "tensors": tensors, **options})

    def result(self, einsum, *tensors, **options):
        answer = self.run(einsum, *tensors, **options)
        assert answer.status_code == 200, answer.text
        return answer.json()["result"]

    def store_clique(self):
        self.store("clique", scipy.sparse.csr_array(1 - np.eye(300)))

    def submit(self, body):
        return self.post("/v1/jobs", json=body).raise_for_status().headers["location"]

    def job_in(self, location, *states):
        return eventually(lambda: (job := self.get(location).json())["state"] in states and job)

    def ended(self, location):
        return self.job_in(location, "done", "failed", "cancelled")

    def metric(self, name):
        match = re.search(rf"^{re.escape(name)} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return float(match[1]) if match else 0


def refused(answer, status):
    """The detail of a problem document."""
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json"), answer.text
    assert answer.json()["status"] == status
    return answer.json()["detail"]
