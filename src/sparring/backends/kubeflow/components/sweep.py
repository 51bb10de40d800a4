"""The steps of a sweep."""

from kfp import dsl
from kfp.dsl import Dataset, Input, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def ingest(
    recipe: str, store: str, seed: int, overrides: str, run_id: str, plan: Output[Dataset]
) -> None:
    """Plans the first round, or finds where the sweep stands."""
    from sparring.backends.kubeflow import steps

    steps.begin_sweep(recipe, store, seed, overrides, run_id, plan)


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def trials(
    store: str, run_id: str, offset: int, shard: int, plan: Input[Dataset], results: Output[Dataset]
) -> None:
    """Trains a share of the round's trials."""
    from sparring.backends.kubeflow import steps

    steps.trials(store, run_id, offset, shard, results)


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def select(
    store: str,
    run_id: str,
    offset: int,
    plan: Output[Dataset],
    results: Input[Dataset] = None,  # type: ignore[assignment, unused-ignore]
    shards: Input[list[Dataset]] = None,  # type: ignore[assignment, unused-ignore]
) -> None:
    """Plans the next round, or names the best setting."""
    from sparring.backends.kubeflow import steps

    steps.select(store, run_id, offset, plan)
