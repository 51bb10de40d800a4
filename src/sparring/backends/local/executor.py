"""Runs a pipeline through `kfp.local`, in a process of its own: `python -m … FOLDER`.

`kfp.local` prints a great deal and leaves `print` and logging patched, so it is kept away from the
user's terminal and program. The folder holds the parameters, and the pipeline or its recipe.
"""

import json
import shlex
import signal
import sys
import tempfile
import warnings
from pathlib import Path

from sparring.backends.local.forking import forking_python
from sparring.gc_tuning import collect_less_often


def main(folder: Path) -> None:
    # The steps get these too, and fail; this process stays to run the exit handler.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    package = folder / "pipeline.yaml"
    if package.exists():
        # A cluster's pipeline may set variables that libraries read as they are imported.
        _execute(package, shlex.quote(sys.executable))
        return
    # First, so that the steps' imports run beside this process's own.
    with forking_python() as python:
        from sparring.backends.kubeflow.dag import compile_pipeline
        from sparring.recipe.loading import recipe_from_json

        recipe = recipe_from_json(json.loads((folder / "recipe.json").read_bytes()))
        package.write_text(compile_pipeline(recipe, "", local=True), encoding="utf-8")
        _execute(package, python)


def _execute(package: Path, python: str) -> None:
    from kfp import components, local

    pipeline = components.load_component_from_file(str(package))
    warnings.filterwarnings("ignore", message=".*non-Python base image")
    sys.executable = python  # kfp.local pastes this into a shell script as it is.
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        local.init(
            local.SubprocessRunner(use_venv=False),
            pipeline_root=f"{scratch}/artifacts",
            workspace_root=f"{scratch}/workspace",
        )
        pipeline(**json.loads(package.with_name("parameters.json").read_bytes()))


if __name__ == "__main__":
    collect_less_often()
    main(Path(sys.argv[1]))
