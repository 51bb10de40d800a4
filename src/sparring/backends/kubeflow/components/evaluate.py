"""The step that judges the challenger."""

from kfp import dsl
from kfp.dsl import Input, Metrics, Model, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def evaluate(
    store: str,
    run_id: str,
    offset: int,
    challenger: Input[Model],
    champion: Input[Model],
    verdict: Output[Metrics],
) -> None:
    """Holds the tournament and applies the gate."""
    from sparring.backends.kubeflow import steps

    steps.evaluate(store, run_id, offset, verdict)
