import pytest

from sparring.loop.stages.ingest import begin
from sparring.recipe.loading import load_recipe

TINY = ["model.channels=4", "model.blocks=1", "evaluate.search=raw", "cpu_devices=1"]


@pytest.fixture(scope="session")
def lines(tmp_path_factory):
    """A store of untrained lines: `tiny` and the wider `wide` on 5×5, and `seven` on 7×7."""
    store = str(tmp_path_factory.mktemp("playing"))
    for name, more in {"tiny": [], "wide": ["model.channels=8"], "seven": ["env.size=7"]}.items():
        begin(load_recipe("go-small", [f"name={name}", *TINY, *more]), store, "test")
    return store
