"""The step that makes the challenger."""

from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def train(
    store: str,
    run_id: str,
    offset: int,
    parent: Input[Model],
    checkpoint: Output[Model],
    metrics: Output[Metrics],
    data: Input[Dataset] = None,  # type: ignore[assignment, unused-ignore]
    episodes: Input[Dataset] = None,  # type: ignore[assignment, unused-ignore]
    shards: Input[list[Dataset]] = None,  # type: ignore[assignment, unused-ignore]
) -> None:
    """Trains the head further."""
    from sparring.backends.kubeflow import steps

    steps.train(store, run_id, offset, checkpoint, metrics)
