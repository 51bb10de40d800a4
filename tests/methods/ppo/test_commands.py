"""The template, and what `check`, `status` and `play` make of it."""

import re

import pytest
import yaml
from PIL import Image

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe
from sparring.reporting.page.render import render_report
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import ROOT, sparring, sparring_json


@pytest.fixture
def cartpole(tmp_path):
    (file := tmp_path / "pole.yaml").write_text("method: ppo\nenv: {id: CartPole-v1}\n")
    return file


@pytest.mark.slow
def test_the_template_learns_and_its_table_shows_steps_and_gains(tmp_path, monkeypatch):
    sparring("init", tmp_path / "demo", "--template", "ppo")
    store = "--store", tmp_path / "store"
    shown = sparring("run", tmp_path / "demo/recipe.yaml", "generations=1", *store).stdout
    header, _, last = (line.split() for line in shown.splitlines()[:3])
    assert {"steps", "return", "sum/unserved", "gain"} <= set(header)
    assert not {"games", "replay"} & set(header)
    untrained, trained = sparring_json("status", "demo", *store)["generations"]
    assert trained["promoted"]
    assert trained["scores"]["return"] > untrained["scores"]["return"] + 20
    assert (trained["env_steps"], last[1], last[-3][0]) == (40_960, "41k", "+")
    page = render_report(Line(Store.open(str(store[1])), "demo"))
    assert all(text in page for text in ("explained_variance", ">40k<", "episode of generation 1"))
    assert "<h3>validation</h3>" not in page
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    monkeypatch.setenv("SPARRING_STORE", str(store[1]))
    exec(example, names := {})
    assert names["order"] in range(11)
    refusal = sparring("play", "demo", "--video", tmp_path / "shop.gif", *store, code=2)
    assert "cannot be filmed" in refusal.stderr


@pytest.mark.slow
def test_a_video_has_the_episodes_frames(cartpole, tmp_path):
    store, video = ("--store", tmp_path / "store"), tmp_path / "pole.gif"
    sparring("run", cartpole, "--smoke", *store)
    played = sparring_json("play", "pole-smoke@0", "--seed", "1", "--video", video, *store)
    with Image.open(video) as image:
        durations = [image.seek(n) or image.info["duration"] for n in range(image.n_frames)]
        assert image.size == (600, 400)
    assert sum(durations) == 20 * played["length"]  # Pillow joins equal frames.


def test_check_prints_what_was_set_and_finds_what_needs_no_training(cartpole):
    printed = yaml.safe_load(sparring("check", cartpole, "train.env_steps=9").stdout)
    env = {"name": "gymnasium", "id": "CartPole-v1"}
    assert printed == {"name": "pole", "method": "ppo", "env": env, "train": {"env_steps": 9}}
    assert "gae_lambda: 0.95" in sparring("check", cartpole, "--all").stdout
    assert "Nope-v9 cannot be made" in sparring("check", cartpole, "env.id=Nope-v9", code=2).stderr
    assert "reads no data" in sparring("check", cartpole, "data.sources=logs", code=2).stderr
    elsewhere = "env.id=in_the_image:Env-v0", "cluster.image=images.test/own:1"
    assert "was not tried" in sparring("check", cartpole, *elsewhere).stderr


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("algorithm.gamma=0.9", "Here it is algorithm.discount."),
        ("algorithm.n_steps=8", "Here it is algorithm.rollout."),
        ("total_timesteps=8", "Here it is train.env_steps."),
        ("env.normalize=true", "algorithm.normalize_returns and model.normalize_observations."),
        ("algorithm.kind=sac", "must be 'ppo' or 'a2c', not 'sac'."),
    ],
)
def test_other_libraries_names_lead_to_ours(cartpole, override, hint):
    with pytest.raises(InputError) as error:
        load_recipe(cartpole, [override])
    assert str(error.value).endswith(hint)
