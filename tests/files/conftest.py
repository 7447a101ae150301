import pytest


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes under a name, and returns the path."""

    def write(name, contents):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write
