"""Calls the component functions that are embedded in ./pipeline.yaml, with what KFP would pass."""

import inspect
import os
import sys
from pathlib import Path

import yaml
from kfp import dsl

spec = next(yaml.safe_load_all(Path("pipeline.yaml").read_text()))
packed = spec["root"]["dag"]["tasks"]["report"]["inputs"]["parameters"]["recipe"]
given = {
    "recipe": packed["runtimeValue"]["constant"],
    "store": sys.argv[1],
    "seed": 0,
    "overrides": sys.argv[2],
    "run_id": "0b1c7f0e-5d0a-4c57-9a43-6a2f3d1e8b90",
    "offset": 0,
    "shard": 0,
    "shards": 1,
    "status": dsl.PipelineTaskFinalStatus("COMPLETE", "", "", None, None),
}
for step in ("ingest", "collect", "train", "evaluate", "promote", "report"):
    container = spec["deploymentSpec"]["executors"][f"exec-{step}"]["container"]
    os.environ.update({each["name"]: each["value"] for each in container.get("env", ())})
    names = {}
    exec(container["command"][-1], names)
    # An artifact is known by its name here, so an output becomes the input of that name.
    arguments = {
        name: given.setdefault(name, dsl.Artifact(uri=str(Path(f"{name}.artifact").resolve())))
        for name in inspect.signature(names[step]).parameters
    }
    names[step](**arguments)
