"""The step of a packed run."""

from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def generations(
    store: str,
    run_id: str,
    offset: int,
    parent: Input[Model],
    incumbent: Input[Model],
    metrics: Output[Metrics],
    verdict: Output[Metrics],
    head: Output[Model],
    champion: Output[Model],
    data: Input[Dataset] = None,  # type: ignore[assignment, unused-ignore]
) -> None:
    """Does every stage of one generation, or of all."""
    from sparring.backends.kubeflow import steps

    steps.generations(store, run_id, offset, metrics, verdict, head, champion)
