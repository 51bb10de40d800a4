"""One thin KFP component for each step of a run.

KFP ships only a component's own source, which is written here, and which calls `steps`. A component
reads none of its input artifacts: they order the steps and show the lineage in the Kubeflow UI.
"""

import runpy
import tempfile
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from kfp import dsl

from sparring.loop.graph import Step
from sparring.loop.table import STAGES

_NUMBERS = ("seed", "offset", "shard")
_SOURCE = """\
from kfp.dsl import *

def {name}({signature}) -> None:
    from sparring.backends.kubeflow import steps

    steps.{function}({arguments})
"""


def component(step: Step, lists: Collection[str]) -> Any:
    """`lists` are the inputs that several shards have made."""
    signature = [f"{name}: {'int' if name in _NUMBERS else 'str'}" for name in step.parameters]
    signature += [f"{name}: Output[{output.kind}]" for name, output in step.outputs.items()]
    for name, (_, output) in step.inputs.items():
        kind = next(stage.outputs[output] for stage in STAGES if output in stage.outputs)
        signature.append(f"{name}: Input[{f'list[{kind}]' if name in lists else kind}]")
    function, arguments = step.entry.alias or step.stage, [*step.parameters, *step.outputs]
    if step.parts:
        function, arguments = "packed", [repr(step.stage), "locals()"]
    text = _SOURCE.format(
        name=step.stage,
        signature=", ".join(signature),
        function=function,
        arguments=", ".join(arguments),
    )
    return _built(step.stage, text)


@cache
def _built(name: str, source: str) -> Any:
    """KFP reads a function's source from its file. Each task gets its image when it is placed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source, encoding="utf-8")
        function = runpy.run_path(str(path))[name]
        return dsl.component(function, base_image="sparring", install_kfp_package=False)
