import pytest

from tests.service.running import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--max-queue=2") as running:
        running.store_clique()
        yield running
