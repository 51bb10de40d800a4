import pytest

from tests.support import plugin


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes a file below the working directory, in which the method `toy` is installed."""
    plugin.install(tmp_path / "site", monkeypatch)
    monkeypatch.chdir(tmp_path)

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
