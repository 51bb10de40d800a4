"""A Python that has only what images/external.txt lists."""

import json
import subprocess
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.methods.external.test_off_policy import shop  # noqa: F401
from tests.support import ROOT


def needed(requirements, found):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            package = metadata.distribution(requirement.name)
            if package.name not in found:
                found[package.name] = package
                needed(package.requires or [], found)
    return found


def small_python(folder, *lists):
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    lines = [line for name in lists for line in (ROOT / "images" / name).read_text().splitlines()]
    listed = filter(None, (line.partition("#")[0].strip() for line in lines))
    for package in needed(listed, {"sparring": metadata.distribution("sparring")}).values():
        for top in {file.parts[0] for file in package.files} - {".."}:
            if not (site / top).exists():
                (site / top).symlink_to(Path(package.locate_file(top)))
    return lambda *arguments: subprocess.run(
        [folder / "bin/python", *arguments], capture_output=True, text=True
    )


@pytest.mark.slow
def test_every_step_runs_without_jax(project, store, tmp_path):
    python = small_python(tmp_path / "small", "external.txt")
    for name in ("jax", "gymnasium"):
        assert f"No module named '{name}'" in python("-c", f"import {name}").stderr
    pods = "import sparring.backends.kubeflow.steps, sparring.backends.witness"
    assert python("-c", pods).stderr == ""
    promised = "cluster.train.accelerator={kind: gpu}"
    result = python("-m", "sparring", "run", project, promised, "--store", store, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["champion"] == 1
    serving = "production.action={discrete: 2}"
    result = python("-m", "sparring", "run", project, serving, "--store", store)
    assert (result.returncode, "images/external-logs.txt" in result.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.usefixtures("shop")
def test_the_gate_and_the_log_need_no_jax(store, tmp_path):
    python = small_python(tmp_path / "small", "external.txt", "external-logs.txt")
    serving = "production.action={discrete: 2}", "evaluate.action=null"
    recipe = tmp_path / "shop/shop.yaml"
    result = python("-m", "sparring", "run", recipe, *serving, "--store", store, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["champion"] == 1
