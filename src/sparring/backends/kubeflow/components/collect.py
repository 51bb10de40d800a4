"""A generation's first step, once for each shard."""

from kfp import dsl
from kfp.dsl import Artifact, Dataset, Input, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def collect(
    run: Input[Artifact],
    offset: int,
    shard: int,
    shards: int,
    player: Input[Model],
    episodes: Output[Dataset],
) -> None:
    """Plays one shard of the generation's episodes."""
    from sparring.backends.kubeflow import steps

    steps.collect(run, offset, shard, shards, episodes)
