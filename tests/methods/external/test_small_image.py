"""A Python that has only what images/external.txt lists."""

import json
import subprocess
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT


def needed(requirements, found):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = metadata.distribution(requirement.name)
            if package.name not in found:
                found[package.name] = package
                needed(package.requires or [], found)
    return found


@pytest.mark.slow
def test_every_step_runs_without_jax(project, store, tmp_path):
    venv.create(tmp_path / "small", symlinks=True)
    [site] = tmp_path.glob("small/lib/*/site-packages")
    lines = (ROOT / "images/external.txt").read_text().splitlines()
    listed = filter(None, (line.partition("#")[0].strip() for line in lines))
    packages = needed(listed, {"sparring": metadata.distribution("sparring")})
    assert not {"jax", "flax", "gymnasium"} & set(packages)
    for package in packages.values():
        for top in {file.parts[0] for file in package.files} - {".."}:
            if not (site / top).exists():
                (site / top).symlink_to(Path(package.locate_file(top)))

    def python(*arguments):
        return subprocess.run(
            [tmp_path / "small/bin/python", *arguments], capture_output=True, text=True
        )

    assert "No module named 'jax'" in python("-c", "import jax").stderr
    pods = "import sparring.backends.kubeflow.steps, sparring.backends.witness"
    assert python("-c", pods).stderr == ""
    promised = "cluster.train.accelerator={kind: gpu}"
    result = python("-m", "sparring", "run", project, promised, "--store", store, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["champion"] == 1
