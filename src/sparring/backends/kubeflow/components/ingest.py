"""The first step."""

from kfp import dsl
from kfp.dsl import Dataset, Markdown, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def ingest(
    recipe: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    data: Output[Dataset],
    head: Output[Model],
    champion: Output[Model],
    origins: Output[Markdown],
) -> None:
    """Reads new data into the store, and finds where the line stands."""
    from sparring.backends.kubeflow import steps

    steps.ingest(recipe, store, seed, overrides, run_id, data, head, champion, origins)
