"""The step beside the others."""

from kfp import dsl

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def watch(recipe: str, store: str, seed: int, overrides: str, run_id: str) -> None:
    """Fails any pod that cannot start, so that the run ends."""
    from sparring.backends.kubeflow import steps

    steps.watch(recipe, store, seed, overrides, run_id)
