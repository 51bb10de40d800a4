"""A generation's first step, once for each shard."""

from kfp import dsl
from kfp.dsl import Dataset, Input, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def collect(
    store: str,
    run_id: str,
    offset: int,
    shard: int,
    player: Input[Model],
    episodes: Output[Dataset],
) -> None:
    """Plays one shard of the generation's episodes."""
    from sparring.backends.kubeflow import steps

    steps.collect(store, run_id, offset, shard, episodes)
