"""The exit handler: it runs however the other steps ended."""

from kfp import dsl
from kfp.dsl import HTML, Markdown, Output

from sparring.backends.kubeflow.components import IMAGE


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def report(
    recipe: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    page: Output[HTML],
    summary: Output[Markdown],
) -> None:
    """Records the outcome, applies retention, writes the report and calls the webhook."""
    from sparring.backends.kubeflow import steps

    steps.report(recipe, store, seed, overrides, run_id, page, summary)
