import pytest

from optimizer._runtime.cluster.workers import loopback_client


@pytest.fixture(scope="package")
def client():
    pytest.importorskip("distributed")
    with loopback_client(2) as client:
        yield client


@pytest.fixture
def finely(monkeypatch):
    """Small einsums are not worth cutting, so make tasks and transfers look free."""
    monkeypatch.setattr("optimizer._planner.cluster_grid.TASK_SECONDS", 1e-9)
    monkeypatch.setattr("optimizer._planner.cluster_grid.LINK_BYTES", 1e15)
