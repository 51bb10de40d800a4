import json
import lzma
import tarfile

import pytest

from tests.released.surface import FROZEN


@pytest.fixture(scope="session")
def seen():
    """What `surface` saw of the release."""
    return json.loads(lzma.decompress((FROZEN / "seen.json.xz").read_bytes()))


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks a frozen archive into the current folder."""
    monkeypatch.chdir(tmp_path)

    def unpack(name):
        with tarfile.open(FROZEN / f"{name}.tar.xz") as archive:
            archive.extractall(filter="data")

    return unpack
