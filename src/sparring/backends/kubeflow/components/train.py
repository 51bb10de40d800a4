"""The step that makes the challenger."""

from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def train(
    run: Input[Artifact],
    offset: int,
    parent: Input[Model],
    data: Input[Dataset],
    checkpoint: Output[Model],
    metrics: Output[Metrics],
    episodes: Input[list[Dataset]] = None,  # type: ignore[assignment, unused-ignore]
) -> None:
    """Trains the head further."""
    from sparring.backends.kubeflow import steps

    steps.train(run, offset, checkpoint, metrics)
