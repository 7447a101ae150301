"""The image's health check. Unlike `urllib`, `http.client` never goes through a proxy."""

import os
from http.client import HTTPConnection

if __name__ == "__main__":
    port = os.environ.get("EINPLAN_PORT", "")
    connection = HTTPConnection("127.0.0.1", int(port) if port.isdecimal() else 8000, timeout=10)
    connection.request("GET", "/healthz")
    raise SystemExit(connection.getresponse().status != 200)
