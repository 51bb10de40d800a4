"""Builds the real cpu image on a local Debian base, and runs a step in it. Takes minutes."""

import json
import os
import platform
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, missing, program, sparring, sparring_json

BASE, IMAGE = "localhost/base", "localhost/sparring-cpu:test"
OWN_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "own_envs"
version = "1.2"
dependencies = ["numpy"]
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout.strip()


def make_base(rootfs):
    """Debian with Python, which reaches packages in the way that this machine does."""
    packages = "--include=python3,python3-venv,passwd,libstdc++6"
    run(program("mmdebstrap"), "--mode=root", "--variant=essential", packages, "bookworm", rootfs)
    # Byte-compiling every library would take most of the test's time.
    settings = {"compile": "no", "cert": "/etc/ssl/machine.pem"}
    if index := os.environ.get("PIP_INDEX_URL"):
        settings["index-url"] = index
    lines = ["[global]", *(f"{key} = {value}" for key, value in settings.items())]
    (rootfs / "etc/pip.conf").write_text("\n".join(lines) + "\n")
    authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    own = rootfs / "etc/ssl/certs/ca-certificates.crt"
    shutil.copyfile(authorities or own, rootfs / "etc/ssl/machine.pem")


def make_checkout(folder):
    """The working tree as a user has it: with a package of their own."""
    tracked = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in tracked.splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    own = folder / "images/packages/own"
    (own / "own_envs").mkdir(parents=True)
    (own / "own_envs/__init__.py").write_text("NAME = 'mine'\n")
    (own / "pyproject.toml").write_text(OWN_PROJECT)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments, cwd=folder)
    return run("git", "rev-parse", "--short=12", "HEAD", cwd=folder)


class Container:
    def __init__(self, buildah, name, commit):
        self.buildah, self.name, self.commit = buildah, name, commit

    def run(self, *command, options=()):
        """As the image's own user."""
        return self.buildah("run", *options, self.name, "--", *command)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    builder = program("buildah")
    if os.geteuid() != 0:
        missing("root, for mmdebstrap and buildah's chroot")
    folder = tmp_path_factory.mktemp("image")
    environment = os.environ | {
        "BUILDAH_ISOLATION": "chroot",
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
    }

    def buildah(*arguments):
        return run(builder, *arguments, env=environment)

    # Overlay does not work inside every container; vfs does, but copies each layer whole.
    for driver in ("overlay", "vfs"):
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "{driver}"\n'
            f'graphroot = "{folder / driver}"\nrunroot = "{folder / driver}-run"\n'
        )
        if subprocess.run([builder, "info"], env=environment, capture_output=True).returncode == 0:
            break
    try:
        make_base(folder / "rootfs")
        scratch = buildah("from", "scratch")
        buildah("add", scratch, folder / "rootfs", "/")
        buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", scratch)
        buildah("commit", "--rm", scratch, BASE)
        commit = make_checkout(folder / "checkout")
        settings = {
            "BUILDER": builder,
            "BASE": BASE,
            "REGISTRY": "localhost",
            "TAG": "test",
            "VARIANTS": "cpu",
            "PUSH": "0",
            "PACKAGES": "",
            "EXTRAS": "memory-gym",
            "PLATFORM": f"linux/{platform.machine()}",
        }
        built = run(folder / "checkout/images/build", "--pull-never", env=environment | settings)
        assert built == IMAGE
        yield Container(buildah, buildah("from", "--pull-never", IMAGE), commit)
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")
        shutil.rmtree(folder / "rootfs", ignore_errors=True)


def test_a_step_runs_with_the_command_that_the_pipeline_gives_it(container, tmp_path):
    package, work = tmp_path / "pipeline.yaml", tmp_path / "work"
    work.mkdir()
    work.chmod(0o777)
    placed = f"cluster.image={IMAGE}", "cluster.pack=stage"
    sparring("compile", "go-small", *placed, "--smoke", "-o", package)
    spec = next(yaml.safe_load_all(package.read_text()))
    step = spec["deploymentSpec"]["executors"]["exec-ingest"]["container"]
    tasks = spec["components"]["comp-exit-handler-1"]["dag"]["tasks"]
    recipe = tasks["ingest"]["inputs"]["parameters"]["recipe"]["runtimeValue"]["constant"]
    outputs = spec["components"]["comp-ingest"]["outputDefinitions"]["artifacts"]
    # What KFP's launcher puts in the place of {{$}}.
    values = {"recipe": recipe, "store": "/mnt/store", "seed": 0, "overrides": "", "run_id": "one"}
    artifacts = {
        name: {"artifacts": [{"name": name, "type": kind["artifactType"], "uri": f"/mnt/{name}"}]}
        for name, kind in outputs.items()
    }
    executor_input = {
        "inputs": {"parameterValues": values},
        "outputs": {"artifacts": artifacts, "outputFile": "/mnt/output.json"},
    }
    command = step["command"] + step["args"]
    assert step["image"] == IMAGE
    assert not any("pip install" in word for word in command)

    command[command.index("{{$}}")] = json.dumps(executor_input)
    variables = [f"--env={each['name']}={each['value']}" for each in step["env"]]
    container.run(*command, options=[f"--volume={work}:/mnt", *variables])

    status = sparring_json("status", "go-small-smoke", "--store", work / "store")
    [head] = json.loads((work / "output.json").read_text())["artifacts"]["head"]["artifacts"]
    assert head["metadata"]["params_sha256"] == status["generations"][0]["params_sha256"]
    path = Path(work, "store/lines/go-small-smoke/000000/train.json")
    manifest = json.loads(path.read_text())["document"]
    assert manifest["image"] == IMAGE
    assert manifest["code_version"].endswith(f"+{container.commit}")
    assert path.stat().st_uid == 10001


def test_the_users_package_and_extra_are_there_and_every_requirement_is_met(container):
    assert container.run("python", "-c", "import own_envs; print(own_envs.NAME)") == "mine"
    assert "Name: pygame-ce" in container.run("pip", "show", "pygame-ce")
    assert container.run("pip", "check") == "No broken requirements found."


def test_a_step_cannot_change_the_code(container):
    writable = container.run("find", "/opt", "-writable", "-not", "-type", "l", "-print", "-quit")
    assert writable == ""
