"""What `check` and `play` make of a recipe."""

import pytest
import yaml
from PIL import Image

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe
from tests.support import sparring, sparring_json


@pytest.fixture
def cartpole(tmp_path):
    (file := tmp_path / "pole.yaml").write_text("method: ppo\nenv: {id: CartPole-v1}\n")
    return file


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
