"""A generation's last step."""

from kfp import dsl
from kfp.dsl import Artifact, Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def promote(
    run: Input[Artifact],
    offset: int,
    challenger: Input[Model],
    verdict: Input[Metrics],
    head: Output[Model],
    champion: Output[Model],
) -> None:
    """Moves the head, and the champion if the verdict says so."""
    from sparring.backends.kubeflow import steps

    steps.promote(run, offset, head, champion)
