"""The three tasks, played by scripts that see nothing but the observations."""

import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.cognitive.task import RECALL, STORE, TERMINAL
from sparring.recipe.loading import load_recipe

COPIES = 500
ROWS = np.arange(COPIES)


def task(name, *overrides, testing=False):
    recipe = load_recipe(
        "plasticity-online", [f"env.name={name}", *(f"env.{o}" for o in overrides)]
    )
    return recipe.env.build(Seed(0), testing)


def opened(env):
    batch = env.open(COPIES)
    return batch, batch.reset(range(COPIES))


def which(vectors, stimuli):
    """The class of each vector, and its drawing."""
    equal = (vectors[:, None, None] == stimuli).all(-1)
    assert (equal.sum((1, 2)) == 1).all()
    return np.nonzero(equal)[1:]


@pytest.fixture
def embeddings(tmp_path):
    table = np.random.default_rng(0).normal(size=(30, 20, 8)).astype(np.float32)
    np.save(tmp_path / "e.npy", table)
    return table, ["stimuli=embeddings", f"embeddings={tmp_path}/e.npy"]


def test_pairs_are_shown_once_each_and_one_is_asked_for():
    env = task("pair-association", "pairs=30", "stimuli=one-hot")  # 30! orders fit no table.
    batch, seen = opened(env)
    partners = np.full((COPIES, 30), -1)
    for _ in range(30):
        assert (seen["type"] == STORE).all()
        first, second = seen["input"].reshape(COPIES, 2, 60).argmax(-1).T
        partners[ROWS, first] = second - 30
        step = batch.step(np.zeros(COPIES, np.int32))
        assert not step.reward.any()
        seen = step.observation
    assert (np.sort(partners) == np.arange(30)).all()
    assert len(np.unique(partners, axis=0)) == COPIES
    answer = partners[ROWS, seen["input"].argmax(-1)].astype(np.int32)
    for mistake, reward in ((0, 0.5), (1, -0.5)):
        assert (seen["type"] == RECALL).all()
        assert not seen["input"][:, 60:].any()
        step = batch.step((answer + mistake) % 30)
        assert (step.reward == reward).all()
        assert (step.terminated == mistake).all()
        seen = step.final_observation
    assert (step.success == 0.5).all()
    assert (seen["type"] == TERMINAL).all()
    assert not seen["input"].any()


@pytest.mark.parametrize("testing", [False, True])
def test_matching_follows_its_rule_with_other_drawings_and_delays_in_training(embeddings, testing):
    table, stimuli = embeddings
    options = [*stimuli, "drawings=sampled", "random_delay=true", "first_rule=0.75"]
    batch, seen = opened(task("match-to-sample", *options, testing=testing))
    sample, drawing = which(seen["input"][:, :8], table)
    assert set(drawing) == ({18, 19} if testing else set(range(18)))
    first_rule = seen["input"][:, 8] == 1
    assert first_rule.mean() == pytest.approx(0.75, abs=0.06)
    live, delays, matches = np.ones(COPIES, bool), set(), []
    for time in range(10):
        asked, action = live & (seen["type"] == RECALL), np.zeros(COPIES, np.int32)
        assert time == 0 or not seen["input"][live, 8:].any()
        probe, probe_drawing = which(seen["input"][asked, :8], table)
        assert (probe_drawing != drawing[asked]).all()
        assert set(probe_drawing) <= set(drawing)
        action[asked] = (probe == sample[asked]) == first_rule[asked]
        matches += list(probe == sample[asked])
        delays |= {time - 1} if asked.any() else set()
        step = batch.step(action)
        assert (step.reward == asked)[live].all()
        assert (step.terminated == asked)[live].all()
        live, seen = live & ~asked, step.observation
    assert delays == ({8} if testing else set(range(9)))
    assert np.mean(matches) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("options", "after_reward", "after_none"),
    [
        ([], 0, 1),
        (["bait=switch-on-visit"], 1, 0),
        (["bait=switch-on-reward", "order=cyclic"], 1, 1),
    ],
)
def test_a_script_that_remembers_outcomes_misses_only_half_its_first_visits(
    options, after_reward, after_none
):
    env = task("radial-maze", *options)
    batch, seen = opened(env)
    guess, random = np.zeros((COPIES, 4), np.int32), np.random.default_rng(0)
    scripted, total = ROWS < COPIES // 2, 0
    for trial in range(40):
        pair, _ = which(seen["input"][:, :20], env.stimuli)
        assert (pair == trial % 4).all() == ("order=cyclic" in options)
        side = np.where(
            scripted, guess[ROWS, pair], random.integers(2, size=COPIES, dtype=np.int32)
        )
        chosen = batch.step(side)
        rewarded, _, _, right = chosen.observation["input"][:, 20:].T.astype(np.int32)
        guess[ROWS, pair] = right ^ np.where(rewarded, after_reward, after_none)
        step = batch.step(side)
        seen, total = step.observation, total + chosen.reward + step.reward
    assert step.terminated.all()
    assert step.success[scripted].mean() == pytest.approx(0.95, abs=0.005)
    assert step.success[~scripted].mean() == pytest.approx(0.5, abs=0.015)
    np.testing.assert_allclose(total, 2 * step.success - 1, atol=1e-5)


def test_the_test_environment_shares_its_stimuli_unless_it_has_its_own(embeddings):
    for source in ([], embeddings[1]):
        for test_stimuli, common in (("shared", 10), ("own", 0)):
            options = ["pair-association", *source, f"test_stimuli={test_stimuli}"]
            train, test = (task(*options, testing=flag).stimuli[:, 0] for flag in (False, True))
            assert (train[:, None] == test).all(-1).sum() == common


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read: No such file"),
        (b"", "Write it with numpy.save"),
        (b"0.1,0.2\n", "Write it with numpy.save"),
        (np.array([{}]), "Write it with numpy.save"),
        (np.ones((20, 8)), r"holds float64\[20, 8\]"),
        (np.ones((9, 1, 8)), "needs at least 10 of 1"),
        (np.full((10, 1, 8), np.nan), "drawing 0 of class 0 is not finite"),
    ],
)
def test_unusable_embeddings_are_refused(tmp_path, content, message):
    if isinstance(content, bytes):
        (tmp_path / "e.npy").write_bytes(content)
    elif content is not None:
        np.save(tmp_path / "e.npy", content)
    with pytest.raises(InputError, match=message):
        task("pair-association", "stimuli=embeddings", f"embeddings={tmp_path}/e.npy")
