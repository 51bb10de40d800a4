import json
import lzma
import tarfile

import pytest

from tests.released.surface import FROZEN


@pytest.fixture
def old(commit, method, tmp_path, monkeypatch):
    """Unpacks a frozen store into the current folder, and returns what its release printed."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(FROZEN / commit / f"{method}.tar.xz") as archive:
        archive.extractall(filter="data")
    seen = json.loads(lzma.decompress((FROZEN / commit / "seen.json.xz").read_bytes()))
    return seen["lines"][method]
