import jax
import pytest

from sparring.learner.weights import PARAMS_BLOB, dump_params, params_sha256
from sparring.loop.run import provenance
from sparring.methods.base import build_method
from sparring.recipe.loading import recipe_from_json
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.records.registry import Event, Registry
from sparring.store.store import Store
from tests.support import plugin
from tests.support.server import bare_plan


@pytest.fixture
def store(tmp_path):
    return Store.open(str(tmp_path / "store"))


@pytest.fixture
def publish(store):
    """Stores a line without training it: the champion 0, and 1 with its weights doubled."""

    def publish_line(recipe, params):
        line, origin = Line(store, recipe.name), provenance(recipe, "run-1")
        for number, weights in enumerate([params, jax.tree.map(lambda leaf: leaf + leaf, params)]):
            verdict = {"passed": not number, "reason": ""}
            summaries = {
                "plan": bare_plan(line, number),
                "train": {"params_sha256": params_sha256(weights), "updates": 10 * number},
                "evaluate": {"scores": {"return": 0.25 + number}, "verdict": verdict},
            }
            for stage, summary in summaries.items():
                attempt = store.attempt(line.id(number, stage))
                if stage == "train":
                    attempt.write(PARAMS_BLOB, dump_params(weights))
                attempt.commit(origin, stage, number, [], summary)
        start = Event(action="start", champion=0, previous=None, who="", when="", reason="")
        rejected = first_decision("run-1").model_copy(update={"generation": 1, "promoted": False})
        line.start(Registry(revision=0, champion=0, head=1, decision=rejected, history=[start]))

    return publish_line


@pytest.fixture
def toy(publish, tmp_path, monkeypatch):
    """The line `toy`, whose action is 100 + weights * (the sum of all that it has seen)."""
    plugin.install(tmp_path / "site", monkeypatch)
    recipe = {
        "name": "toy",
        "method": "toy",
        "description": "<script>alert(1)</script>\n```python\n| {x}",
        "notify": {"url": "https://hooks.example/hunter2"},
    }
    toy = recipe_from_json(recipe)
    publish(toy, build_method(toy).initial_state(None).params)
