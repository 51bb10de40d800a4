"""A generation's last step."""

from kfp import dsl
from kfp.dsl import Artifact, Input, Metrics, Model, Output

from sparring.components import IMAGE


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
    from sparring.stages import steps

    steps.promote(run, offset, head, champion)
