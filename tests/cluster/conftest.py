import os
from unittest import mock

import pytest

from optimizer._runtime.cluster.workers import loopback_client


@pytest.fixture(scope="package")
def client():
    pytest.importorskip("distributed")
    # Dask sets its workers' variables, such as OMP_NUM_THREADS, in this process too.
    with mock.patch.dict(os.environ), loopback_client(2) as client:
        yield client


@pytest.fixture
def finely(monkeypatch):
    """Small einsums are not worth cutting, so make tasks and transfers look free."""
    monkeypatch.setattr("optimizer._planner.cluster_grid.TASK_SECONDS", 1e-9)
    monkeypatch.setattr("optimizer._planner.cluster_grid.LINK_BYTES", 1e15)
