"""The lock files, and `images/build` with a stand-in for the builder."""

import os
import shutil
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

DIGEST = "sha256:" + "ab" * 32
# Says what the real ones say when they push, and keeps its arguments.
BUILDER = f"""#!/bin/sh
printf '%s\\n' "$@" >> "$0.calls"
[ "$1" = "$FAIL" ] && exit 1
if [ "$2" = --digestfile ]; then printf {DIGEST} > "$3"
elif [ "$1" = push ]; then echo "1.0: digest: {DIGEST} size: 1573"
else echo STEP 1/9; fi
"""


def pins(path):
    lines = [Requirement(line) for line in (ROOT / path).read_text().splitlines()]
    image = {"python_version": "3.11", "python_full_version": "3.11.13", "sys_platform": "linux"}
    return {
        canonicalize_name(line.name): next(iter(line.specifier)).version
        for line in lines
        if not line.marker or line.marker.evaluate(image)
    }


def test_the_images_have_the_versions_that_are_tested_and_no_tools():
    stale = "images/*.lock are out of date: run images/lock"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    cpu, tested = pins("images/cpu.lock"), pins("requirements.lock")
    assert (cpu | pins("images/build.lock")).items() <= tested.items(), stale
    for text in project["dependencies"] + extras["s3"] + extras["wandb"]:
        assert canonicalize_name(Requirement(text).name) in cpu, stale
    assert not {"pytest", "mypy", "ruff"} & set(cpu)
    assert pins("images/cuda.lock")["jax-cuda12-plugin"] == cpu["jaxlib"], stale
    assert pins("images/cuda13.lock")["jax-cuda13-plugin"] == cpu["jaxlib"], stale
    assert "libtpu" in pins("images/tpu.lock")


# An index without libtpu, whose JAX is $JAX.
RESOLVER = """#!/usr/bin/env bash
while [ "$1" != --output-file ]; do shift; done
case $(cat) in
  *tpu*) echo "libtpu was not found" >&2; exit 1 ;;
  *cuda*) printf '%s\n' "jax==$JAX" "plugin==$JAX" new==1 ;;
  jax) printf '%s\n' "jax==$JAX" new==1 ;;
  *) echo hatchling==2 ;;
esac >"$2"
"""


@pytest.mark.parametrize(("jax", "code"), [("1", 0), ("2", 1)])
def test_a_variant_that_does_not_resolve_keeps_its_pins_while_they_fit(tmp_path, jax, code):
    (images := tmp_path / "images").mkdir()
    shutil.copy(ROOT / "images/lock", images)
    before = {"cpu": "jax==1\n", "cuda": "plugin==0\n", "tpu": "libtpu==1\n"}
    for name, text in before.items():
        (images / f"{name}.lock").write_text(text)
    (uv := tmp_path / "uv").write_text(RESOLVER)
    uv.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "UV": str(uv), "JAX": jax}
    result = subprocess.run([images / "lock"], env=environment, capture_output=True, text=True)
    assert result.returncode == code
    assert "jax[tpu] does not resolve" in result.stderr
    renewed = {"cpu": "jax==1\nnew==1\n", "build": "hatchling==2\n"}
    renewed |= dict.fromkeys(("cuda", "cuda13"), "plugin==1\n")
    after = {path.stem: path.read_text() for path in images.glob("*.lock")}
    assert after == (before if code else before | renewed)


def build(tmp_path, builder="docker", **settings):
    path = tmp_path / builder
    path.write_text(BUILDER)
    path.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "BUILDER": str(path)} | settings
    return subprocess.run([ROOT / "images/build"], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("builder", ["docker", "podman"])
def test_a_push_prints_each_name_with_its_digest(tmp_path, builder):
    settings = {"REGISTRY": "example.com/team/", "TAG": "1.0", "VARIANTS": "cpu tpu", "PUSH": "1"}
    result = build(tmp_path, builder, **settings, PACKAGES="a[b] c>=2", EXTRAS="popgym minigrid")
    assert result.stdout.splitlines() == [
        f"example.com/team/sparring-{variant}:1.0@{DIGEST}" for variant in ("cpu", "tpu")
    ]
    arguments = (tmp_path / f"{builder}.calls").read_text().splitlines()
    assert {"PACKAGES=a[b] c>=2", "EXTRAS=popgym,minigrid"} <= set(arguments)


def test_cuda13_is_the_cuda_stage_with_its_own_lock(tmp_path):
    assert build(tmp_path, VARIANTS="cuda13", TAG="1").stdout == "sparring-cuda13:1\n"
    assert "--target\ncuda\n--build-arg\nCUDA=cuda13\n" in (tmp_path / "docker.calls").read_text()


@pytest.mark.parametrize("verb", ["build", "push"])
def test_a_failure_prints_no_name(tmp_path, verb):
    result = build(tmp_path, REGISTRY="example.com", PUSH="1", FAIL=verb)
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"VARIANTS": "cpu gpu"}, "'gpu'. Use cpu, cuda, cuda13 or tpu"),
        ({"EXTRAS": "popgym,popgim"}, "'popgim'. Use: s3 wandb"),
        ({"PUSH": "1"}, "needs REGISTRY"),
        ({"PUSH": "later"}, "Use 1 or 0"),
    ],
)
def test_bad_settings_are_refused_before_any_build(tmp_path, settings, cause):
    result = build(tmp_path, **settings)
    assert result.returncode == 2
    assert cause in result.stderr
    assert not (tmp_path / "docker.calls").exists()
