"""The package as users install it, away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def build(kind, source, out):
    command = [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", out]
    subprocess.run(command, cwd=source, check=True)
    (built,) = out.glob("*.whl" if kind == "wheel" else "*.tar.gz")
    return built


def test_a_wheel_built_from_the_sdist_runs_a_smoke_test(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path)) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build("wheel", source, tmp_path)) as wheel:
        wheel.extractall(tmp_path / "site")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment)

    assert bytes(tmp_path / "site") in python("-c", "import sparring; print(sparring.__file__)")
    assert b"champion: go-small-smoke@" in python("-m", "sparring", "run", "go-small", "--smoke")
