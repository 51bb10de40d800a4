"""One thin KFP component for each entry of the table of stages.

KFP ships only a component's own source, which is written here, and which calls `steps`. A component
reads none of its input artifacts: they order the steps and show the lineage in the Kubeflow UI.
"""

import runpy
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from kfp import dsl

from sparring.loop.table import STAGES, Stage

COLLECTED = "shards"
"""The input that takes the place of another where several shards made that one."""

_NUMBERS = ("seed", "offset", "shard")
_SOURCE = """\
from kfp.dsl import *

def {name}({signature}) -> None:
    from sparring.backends.kubeflow import steps

    steps.{function}({arguments})
"""


def component(stage: Stage) -> Any:
    signature = [f"{name}: {'int' if name in _NUMBERS else 'str'}" for name in stage.parameters]
    signature += [f"{name}: Output[{kind}]" for name, kind in stage.outputs.items()]
    optional = []
    for name, source in stage.inputs.items():
        output = source if isinstance(source, str) else "head"  # The recipe chooses a model.
        kind = kind_of(output)
        if sharded := any(each.shards and output in each.outputs for each in STAGES):
            optional.append(f"{COLLECTED}: Input[list[{kind}]] = None")
        if sharded or output == "data":
            optional.append(f"{name}: Input[{kind}] = None")
        else:
            signature.append(f"{name}: Input[{kind}]")
    text = _SOURCE.format(
        name=stage.name,
        signature=", ".join(signature + optional),
        function=stage.alias or stage.name,
        arguments=", ".join([*stage.parameters, *stage.outputs]),
    )
    return _built(stage.name, text)


def kind_of(output: str) -> str:
    return next(stage.outputs[output] for stage in STAGES if output in stage.outputs)


@cache
def _built(name: str, source: str) -> Any:
    """KFP reads a function's source from its file. Each task gets its image when it is placed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source, encoding="utf-8")
        function = runpy.run_path(str(path))[name]
        return dsl.component(function, base_image="sparring", install_kfp_package=False)
