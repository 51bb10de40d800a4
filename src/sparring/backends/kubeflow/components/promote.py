"""A generation's last step."""

from kfp import dsl
from kfp.dsl import Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def promote(
    store: str,
    run_id: str,
    offset: int,
    challenger: Input[Model],
    verdict: Input[Metrics],
    head: Output[Model],
    champion: Output[Model],
) -> None:
    """Moves the head, and the champion if the verdict says so."""
    from sparring.backends.kubeflow import steps

    steps.promote(store, run_id, offset, head, champion)
