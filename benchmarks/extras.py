"""Installs each extra into a fresh environment, and runs a smoke recipe that uses it.

python -m benchmarks.extras [EXTRA]... [--resolution lowest|newest] [--python 3.12]

It needs uv (or $UV), MinIO for `s3`, and the system libraries that docs/environments.md names.
`core` is Sparring without extras, and `external` is what images/external.txt lists. With `lowest`,
each package that Sparring names has the lowest version that resolves with the others. Apart from
the installs, only `text` reaches the network, for its model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tests.support.s3 import BUCKET, s3_server

ROOT = Path(__file__).resolve().parents[1]
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
_SECONDS = 3600
_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


class SmokeError(Exception):
    pass


@dataclass
class Trial:
    """A fresh environment, and an empty folder to work in."""

    venv: Path
    folder: Path
    variables: dict[str, str] = field(default_factory=dict)

    def call(self, *command: Any, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        own = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "SPARRING_STORE")
        env = {name: value for name, value in os.environ.items() if name not in own}
        env |= _VARIABLES | self.variables
        env["PATH"] = os.pathsep.join([str(self.venv / "bin"), env["PATH"]])
        env["VIRTUAL_ENV"] = str(self.venv)
        # Every environment has one path, so a file that several have is compiled once.
        env["PYTHONPYCACHEPREFIX"] = str(self.venv.with_name("bytecode"))
        words = list(map(str, command))
        done = subprocess.run(
            words, cwd=cwd or self.folder, env=env, capture_output=True, text=True, timeout=_SECONDS
        )
        if done.returncode:
            output = (done.stdout + done.stderr)[-4000:]
            raise SmokeError(f"`{' '.join(words)}` exited with {done.returncode}:\n{output}")
        return done

    def uv(self, *arguments: Any) -> None:
        self.call(os.environ.get("UV", "uv"), "--quiet", *arguments)

    def smoke(self, recipe: str | dict[str, Any], *overrides: str) -> None:
        if isinstance(recipe, dict):
            (self.folder / "recipe.yaml").write_text(json.dumps(recipe))
            recipe = "recipe.yaml"
        said = self.call("sparring", "run", recipe, *overrides, "--smoke").stderr
        if "may lack rows" in said or "Nothing is logged" in said:  # A tracker only warns.
            raise SmokeError(said)

    def project(self) -> str:
        """The recipe of a project that needs no JAX."""
        self.call("sparring", "init", "own", "--template", "external")
        return "own/recipe.yaml"

    def expect(self, pattern: str) -> None:
        if not any(file.stat().st_size for file in self.folder.glob(pattern)):
            raise SmokeError(f"Nothing was written to {pattern}.")


def _ppo(**env: Any) -> dict[str, Any]:
    return {"method": "ppo", "env": env | {"time_limit": 5}, "algorithm": {"rollout": 8}}


def _in_env(trial: Trial, **env: Any) -> None:
    trial.smoke(_ppo(**env))


def _core(trial: Trial) -> None:
    trial.smoke("tic-tac-toe")
    trial.call("sparring", "compile", "tic-tac-toe", "--store", "/store", "-o", "run.yaml")
    trial.expect("run.yaml")


def _s3(trial: Trial) -> None:
    (served := trial.folder / "minio").mkdir()
    with s3_server(served) as trial.variables:
        trial.smoke(trial.project(), f"store=s3://{BUCKET}/store")
    trial.expect(f"minio/data/{BUCKET}/store/**/xl.meta")


def _tracker(trial: Trial, setting: str, written: str) -> None:
    trial.smoke(trial.project(), setting.format(folder=trial.folder))
    trial.expect(written)


def _onnx(trial: Trial) -> None:
    trial.smoke(_ppo(id="CartPole-v1"))
    trial.call("sparring", "export", "recipe-smoke@latest", "--format", "onnx", "-o", "out")
    trial.expect("out/policy.onnx")


def _lerobot(trial: Trial) -> None:
    data = {"sources": [str(ROOT / "tests/data/lerobot/v3")], "validation": 0.5}
    trial.smoke({"method": "goal", "data": data, "augment": None})


_WRITE_MINARI = """
import gymnasium, minari
env = minari.DataCollector(gymnasium.make("CartPole-v1"))
env.reset(seed=0)
while not any(env.step(0)[2:4]):
    pass
env.create_dataset("left-v0")
"""


def _minari(trial: Trial) -> None:
    trial.variables["MINARI_DATASETS_PATH"] = str(trial.folder / "logs")
    trial.call("python", "-c", _WRITE_MINARI)
    trial.smoke({"method": "sac", "env": {"id": "CartPole-v1"}, "data": {"sources": ["logs"]}})


def _text(trial: Trial) -> None:
    from tests.support.rlds import numbered, write_dataset

    episodes = {"train": [numbered(0, 4), numbered(1, 4)], "val": [numbered(2, 4)]}
    source = write_dataset(trial.folder, "arm", episodes)
    language = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "size": 384}
    data = {"sources": [str(source)]}
    trial.smoke({"method": "goal", "data": data, "language": language, "augment": None})


def _tpe(trial: Trial) -> None:
    sweep = {"settings": {"params.noise": {"uniform": [0.1, 1]}}, "strategy": "tpe", "trials": 2}
    sweep |= {"wave": 1, "seeds": 1, "fresh_seeds": 2, "parallel": 1}
    text = json.dumps({"recipe": trial.project(), "sweep": sweep})
    (trial.folder / "noise.yaml").write_text(text)
    trial.call("sparring", "sweep", "noise.yaml", "--smoke")


def _memory_gym(trial: Trial) -> None:
    trial.uv("pip", "install", "--no-deps", "memory-gym==1.0.2")
    _in_env(trial, name="memory-gym")


def _video(trial: Trial) -> None:
    trial.smoke("goal-tabletop")
    trial.call("sparring", "play", "goal-tabletop-smoke@latest", "--video", "episode.mp4")
    trial.expect("episode.mp4")


def _estimate(trial: Trial) -> None:
    trial.call("sparring", "estimate", "meta-chain", "--accelerator", "nvidia-l4")


def _dev(trial: Trial) -> None:
    """Each tool reads the project's settings for it, and does a little of its work."""
    tests = ["tests/data/lerobot", "-m", "not slow", "-n", "1", "-p", "no:cacheprovider"]
    trial.call("pytest", *tests, cwd=ROOT)
    trial.call("ruff", "check", "--no-cache", "src/sparring/common/errors.py", cwd=ROOT)
    alone = [
        "--cache-dir",
        trial.folder,
        "--follow-imports",
        "skip",
        "src/sparring/common/errors.py",
    ]
    trial.call("mypy", *alone, cwd=ROOT)
    trial.call("lint-imports", "--no-cache", cwd=ROOT)


SMOKES: dict[str, Callable[[Trial], None]] = {
    "external": lambda trial: trial.smoke(trial.project()),
    "core": _core,
    "brax": partial(_in_env, name="brax", id="inverted_pendulum", options={"backend": "spring"}),
    "s3": _s3,
    "wandb": partial(_tracker, setting="wandb.mode=offline", written="**/run-*.wandb"),
    "mlflow": partial(
        _tracker, setting="mlflow.uri=file://{folder}/runs", written="runs/*/*/metrics/mean_return"
    ),
    "tensorboard": partial(_tracker, setting="tensorboard.enabled=true", written="**/*tfevents*"),
    "tpe": _tpe,
    "onnx": _onnx,
    "lerobot": _lerobot,
    "minari": _minari,
    "gymnax": partial(_in_env, name="gymnax", id="CartPole-v1"),
    "minigrid": partial(_in_env, name="minigrid-onehot"),
    "snake": partial(_in_env, name="snake"),
    "popgym": partial(_in_env, name="popgym"),
    "video": _video,
    "playground": partial(_in_env, name="playground", id="CartpoleBalance"),
    "memory-gym": _memory_gym,
    "procgen": partial(_in_env, name="procgen"),
    "memory-maze": partial(_in_env, name="memory-maze"),
    "estimate": _estimate,
    "dev": _dev,
    "text": _text,
}


def install(trial: Trial, extra: str, resolution: str, python: str, wheel: Path) -> None:
    if extra == "external":  # The project of the smoke recipe plays in Gymnasium.
        wanted = ["--requirement", ROOT / "images/external.txt", "gymnasium>=1.1"]
    else:
        wanted = ["--requirement", ROOT / "pyproject.toml", *["--extra", extra] * (extra != "core")]
    trial.uv("venv", "--clear", "--python", python, trial.venv)
    trial.uv("pip", "install", "--resolution", RESOLUTIONS[resolution], *wanted)
    trial.uv("pip", "install", "--no-deps", wheel)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help=", ".join(SMOKES))
    parser.add_argument("--resolution", choices=RESOLUTIONS, help="By default, both.")
    parser.add_argument("--python", default=sys.executable, help="A version or a program.")
    options = parser.parse_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = options.extras or list(SMOKES | project["optional-dependencies"])
    if unknown := [extra for extra in extras if extra not in SMOKES]:
        parser.error(f"{unknown[0]} has no smoke recipe. These have one: {', '.join(SMOKES)}")
    failed = []
    with tempfile.TemporaryDirectory(prefix="extras-") as name:
        scratch = Path(name)
        Trial(scratch / "venv", scratch).uv("build", "--wheel", "--out-dir", scratch, ROOT)
        [wheel] = scratch.glob("*.whl")
        for extra in extras:
            for resolution in [options.resolution] if options.resolution else RESOLUTIONS:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    trial = Trial(scratch / "venv", Path(folder))
                    try:
                        install(trial, extra, resolution, options.python, wheel)
                        SMOKES[extra](trial)
                    except (SmokeError, subprocess.TimeoutExpired) as error:
                        failed.append(f"{extra} ({resolution})")
                        print(f"{extra}, {resolution}: FAILED\n{error}", flush=True)
                    else:
                        print(f"{extra}, {resolution}: passed", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
