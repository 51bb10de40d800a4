"""`--backend kfp-local`: the compiled pipeline, executed on this machine by `kfp.local`.

That prints a great deal and leaves `print` and logging patched, so it gets a process of its own:
`python -m sparring.backends.kubeflow.executor PIPELINE PARAMETERS`.
"""

import json
import os
import signal
import sys
import tempfile
import threading
import warnings


def main(package: str, parameters: str) -> None:
    from kfp import components, local

    # The steps get this too, and fail; this process stays to run the exit handler.
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_stop_with_the_command, daemon=True).start()
    pipeline = components.load_component_from_file(package)
    warnings.filterwarnings("ignore", message=".*non-Python base image")
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        local.init(
            local.SubprocessRunner(use_venv=False),
            pipeline_root=f"{scratch}/artifacts",
            workspace_root=f"{scratch}/workspace",
        )
        pipeline(**json.loads(parameters))


def _stop_with_the_command() -> None:
    """The command closes this pipe to stop the run, and so does its death."""
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    main(*sys.argv[1:])
