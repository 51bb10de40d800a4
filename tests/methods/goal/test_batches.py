"""The input pipeline, on episodes whose every value says where it came from."""

from collections import Counter

import numpy as np
import pytest

from sparring.experience import chunks, columns
from sparring.methods.goal.language import embed
from tests.support.goal import draw, ingested, recipe
from tests.support.rlds import numbered, write_dataset

# Episode numbers. Episode n has 2 + n % 7 frames.
SPLITS = {"train": range(40), "success": range(100, 103), "failure": range(150, 160), "val": [200]}
TRAIN = {"train": 1}


def frames(number):
    return 2 + number % 7


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    splits = {name: [numbered(n, frames(n)) for n in own] for name, own in SPLITS.items()}
    return write_dataset(tmp_path_factory.mktemp("data"), "marks", splits)


@pytest.fixture
def stream(source, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_BYTES", 2000)

    def batches(steps, mixture=TRAIN, shuffle=40, size=50, hosts=1, rows=None, seed=0, **sections):
        data, train = {"mixture": mixture, "shuffle": shuffle}, {"batch_size": size, "hosts": hosts}
        settings = recipe([source], data=data, train=train, **sections)
        return draw(settings, ingested(settings, tmp_path), steps, rows, seed)

    return batches


def marks(images):
    """(episode, step) of each picture."""
    return np.moveaxis(images[..., 0, 0, :2].astype(int), -1, 0)


@pytest.mark.parametrize("weights", [(0.8, 0.2, 0), (1, 6, 3), (0.97, 0.003, 0.027)])
def test_shares_follow_the_weights_whatever_the_sizes(stream, weights):
    batch = stream(range(100), dict(zip(SPLITS, weights, strict=False)), shuffle=1000)
    episodes = marks(batch["image"][:, 0])[0]
    shares = [np.isin(episodes, own).mean() for own in SPLITS.values()]
    np.testing.assert_allclose(shares, [*np.divide(weights, sum(weights)), 0], atol=0.001)
    assert [share > 0 for share in shares] == [*(weight > 0 for weight in weights), False]


@pytest.mark.parametrize("sampler", ["geometric", "uniform", "last-state", "delta"])
def test_actions_belong_to_their_frame_and_goals_to_its_episode(stream, sampler):
    batch = stream(range(20), {"train": 1, "failure": 1}, goals={"sampler": sampler})
    (episode, step), (goal_episode, goal_step) = marks(batch["image"][:, 0]), marks(batch["goal"])
    np.testing.assert_array_equal(batch["action"][:, 0].T, [episode, step])
    np.testing.assert_array_equal(goal_episode, episode)
    assert ((step < goal_step) & (goal_step < frames(episode))).all()


def test_each_pass_gives_every_transition_once_in_a_new_order(stream):
    expected = Counter((n, step) for n in SPLITS["train"] for step in range(frames(n) - 1))
    drawn = list(zip(*marks(stream(range(8))["image"][:, 0]).tolist(), strict=True))
    first, second = drawn[: len(expected)], drawn[len(expected) : 2 * len(expected)]
    assert Counter(first) == Counter(second) == expected
    assert first != second
    assert np.mean(np.diff([episode for episode, _ in first]) == 0) < 0.3


def test_a_resumed_stream_goes_on_where_it_was(stream):
    mixture = {"train": 2, "success": 1}
    whole, resumed = stream(range(12), mixture), stream(range(9, 12), mixture)
    np.testing.assert_equal(resumed, {name: values[450:] for name, values in whole.items()})
    assert (stream(range(9, 12), mixture, seed=1)["action"] != resumed["action"]).any()


def test_hosts_draw_their_own_rows_of_one_batch(stream):
    whole = stream([3], hosts=2)
    first, second = (stream([3], hosts=2, rows=rows) for rows in (range(25), range(25, 50)))
    np.testing.assert_equal({n: np.concatenate([first[n], second[n]]) for n in whole}, whole)
    assert (first["action"] != second["action"]).any()


def test_only_what_is_drawn_is_read_and_what_fits_is_kept(stream, monkeypatch):
    read, names = chunks.Chunk.read, []
    monkeypatch.setattr(chunks.Chunk, "read", lambda *a: names.append(a[0].name) or read(*a))
    stream(range(20), shuffle=1000)
    everything = len(names)
    assert len(set(names)) == everything > 12
    names.clear()
    stream([0], shuffle=15, size=5)
    assert 0 < len(names) <= everything / 3


@pytest.mark.parametrize(
    ("backend", "spare", "kept"), [("gpu", True, True), ("gpu", False, False), ("cpu", True, False)]
)
def test_an_accelerator_reads_a_chunk_once_if_memory_allows(
    stream, monkeypatch, backend, spare, kept
):
    expected, read, names = stream(range(12)), chunks.Chunk.read, []
    monkeypatch.setattr(chunks.Chunk, "read", lambda *a: names.append(a[0].name) or read(*a))
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    monkeypatch.setattr("sparring.experience.mixture.has_memory_to_spare", lambda: spare)
    np.testing.assert_equal(stream(range(12)), expected)
    assert (len(names) == len(set(names))) == kept


def test_batches_that_are_decoded_ahead_are_those_of_a_resumed_stream(tmp_path, monkeypatch):
    splits = {"train": [numbered(n, 6, size=72) for n in range(8)], "val": [numbered(9, 3, 72)]}
    data = {"image_size": 72, "shuffle": 10}
    settings = recipe([write_dataset(tmp_path, "large", splits)], data=data)
    experience = ingested(settings, tmp_path / "store")
    alone = [draw(settings, experience, [step]) for step in range(9)]
    monkeypatch.setattr("sparring.methods.goal.batches.decoding_cores", lambda: 8)
    whole = draw(settings, experience, range(9))
    np.testing.assert_equal(whole, {n: np.concatenate([b[n] for b in alone]) for n in whole})
    np.testing.assert_array_equal(marks(whole["image"][:, 0]), whole["action"][:, 0].T)


def test_histories_repeat_the_first_frame_and_chunks_stop_at_the_goal(stream):
    model, actions = {"history": 3, "proprioception": True}, {"chunk": 4}
    batch = stream(range(3), model=model, actions=actions)
    for row, (episodes, steps) in enumerate(zip(*marks(batch["image"]).tolist(), strict=True)):
        number, now, goal = episodes[-1], steps[-1], marks(batch["goal"][row])[1]
        assert (episodes, steps) == ([number] * 3, [max(now - 2, 0), max(now - 1, 0), now])
        assert batch["state"][row].T.tolist() == [episodes, steps]
        expected = [[number, step] if step < goal else [0, 0] for step in range(now, now + 4)]
        assert batch["action"][row].tolist() == expected


def test_with_language_a_chunk_repeats_the_last_action(stream):
    language = {"encoder": "words", "size": 16}
    batch = stream([0], language=language, actions={"chunk": 3})
    assert "goal" not in batch
    for row, (number, now) in enumerate(marks(batch["image"][:, 0]).T):
        steps = [min(step, frames(number) - 2) for step in range(now, now + 3)]
        assert batch["action"][row, :, 1].tolist() == steps
        told = embed(recipe(language=language).language, f"Do task {number}!")
        np.testing.assert_array_equal(batch["language"][row], told)
    assert len(np.unique(batch["language"], axis=0)) == len(set(batch["action"][:, 0, 0]))


def test_commanded_goals_are_kept_for_successes_but_not_for_failures(stream):
    batch = stream(range(60), {"success": 1, "failure": 1}, goals={"commanded": 0.3})
    episode, step = marks(batch["goal"])
    np.testing.assert_array_equal(episode, batch["action"][:, 0, 0])
    commanded, failed = step == 200, np.isin(episode, SPLITS["failure"])
    assert commanded[~failed].mean() == pytest.approx(0.3, abs=0.04)
    assert not commanded[failed].any()
