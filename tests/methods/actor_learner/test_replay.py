"""The replay, the episode log that stores it, and the DQN of examples/dqn."""

import re
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sparring
from sparring import api
from sparring.common.errors import TerminatedError
from sparring.experience import log
from sparring.experience.logged import LoggedSteps, Steps
from sparring.learner.loop import Loop
from sparring.loop.generation import Generation, next_plan, open_generation, write_plan
from sparring.loop.run import provenance
from sparring.loop.stages import train as train_stage
from sparring.methods.actor_learner import replay
from sparring.methods.actor_learner.replay import ReplayTrainer
from sparring.methods.actor_learner.ring import Ring, draw, joined
from sparring.methods.base import build_method
from sparring.methods.sac.learner import SacLearner
from sparring.recipe.loading import load_recipe
from sparring.store.line import Line
from sparring.store.records.plan import Plan
from sparring.store.store import Store
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from sparring.tools.reproduce import reproduce
from tests.support import ROOT
from tests.support.loop import run_generations, start

EXAMPLE = ROOT / "examples/dqn"
NO_EXPERIENCE = api.Experience(SimpleNamespace(each=lambda *_: []), [], [], 1)
SMALL = (
    *("model.hidden=[4]", "train.steps=3", "train.batch_size=2", "replay.steps=4"),
    *("replay.capacity=40", "replay.warmup=10", "replay.updates=2", "replay.batch_size=4"),
    *("evaluate.pairs=2", "evaluate.gate.kind=always", "evaluate.past_champions=0"),
    "replay.horizon=1",
)


def dqn(*overrides):
    """Each generation takes 24 steps."""
    compiled = "env.name=cartpole", "env.time_limit=5"
    return load_recipe(str(EXAMPLE / "recipe.yaml"), [*SMALL, *(overrides or compiled)])


def numbered(numbers):
    """Transitions whose fields all hold these numbers."""
    numbers = np.float32(numbers)
    return api.Transitions(numbers, numbers, numbers, numbers, numbers < 0, numbers < 0, numbers)


def test_a_ring_skips_idle_steps_and_draws_evenly_from_the_newest_of_both_parts():
    old = Ring(numbered([[1, 2, 3, 0], [11, 12, 13, 0]]), np.array([3, 3]))
    real = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]], bool)

    @jax.jit
    def drawn(old):
        new = Ring(jax.tree.map(jnp.zeros_like, old.transitions), jnp.zeros(2, int))
        new = new.add(numbered([[4, 5, 6, 7, 8], [14, 15, 16, 17, 18]]), real)
        return draw([new, old], jax.random.bits(jax.random.key(0), (2, 8000)), 1)[0]

    found, counts = np.unique(drawn(old).reward, return_counts=True)
    assert found.tolist() == [5, 6, 7, 8, 12, 13, 14, 16]
    np.testing.assert_allclose(counts, 1000, atol=120)


def test_steps_are_joined_across_rings_but_not_across_an_end_a_gap_or_the_newest():
    steps = numbered([[1, 2, 3, 4, 5, 6, 7, 10, 11]])
    steps = steps._replace(next_observation=steps.reward + 1, terminated=steps.reward == 4)
    steps = steps._replace(truncated=steps.reward == 5)
    old = Ring(jax.tree.map(lambda x: np.pad(x[:, :2], [(0, 0), (0, 7)]), steps), np.array([2]))
    new = Ring(jax.tree.map(lambda x: x[:, 2:], steps), np.array([7]))
    words = np.uint32([[0] * 9, range(8, -1, -1)])
    found = jax.jit(lambda rings: joined(*draw(rings, words, 3)))([new, old])
    assert found.observation.tolist() == [1, 2, 3, 4, 5, 6, 7, 10, 11]
    assert found.next_observation.tolist() == [4, 5, 5, 5, 6, 8, 8, 12, 12]
    wanted = [1 + 1 + 0.75 + 10, 2 + 1.5 + 1, 3 + 2, 4, 5 + 40, 6 + 3.5 + 20, 7 + 40, 35.5, 51]
    np.testing.assert_allclose(jax.jit(api.Replayed.returns)(found, 80.0, 0.5), wanted, rtol=1e-6)


class Tally(api.Learner):
    """Counts its batches, and reports where their rows came from. The data's rewards are −1."""

    def asks_for(self):
        return self.recipe.replay

    def init(self, key):
        return api.State({"batches": jnp.zeros(())}, None)

    def policy(self, params, memory, observation, first):
        return memory, api.Categorical(jnp.zeros((len(first), 2))), jnp.zeros(len(first))

    def update(self, state, batch, step):
        shares = {"data": (batch.reward < 0).mean(), "cloned": batch.cloned.mean()}
        return jax.tree.map(lambda batches: batches + 1, state), shares


@pytest.mark.slow
def test_data_has_the_warm_up_to_itself_and_then_an_ever_smaller_share(monkeypatch):
    seen, ones = np.zeros((100, 4), "f"), np.ones(100, "f")
    steps = Steps(seen, np.int32(ones), ones, -ones, ones > 0, ones < 0, seen)
    monkeypatch.setattr(LoggedSteps, "newest", lambda *_: steps)
    sizes = "replay.steps=10", "replay.warmup=60", "replay.capacity=400", "replay.batch_size=4000"
    recipe = dqn("env.name=cartpole", "train.steps=20", "replay.data_updates=30", *sizes)
    learner, key = Tally(recipe, recipe.env.build_for_line(0, False)), jax.random.key(0)
    trainer = ReplayTrainer(learner, NO_EXPERIENCE, api.Seed(0), False)
    state = learner.init(key)
    step = api.Step(key, 0, {}, trainer.stored(state, range(2)))
    carry, update, rounds = jax.jit(trainer.begin)(state, key), jax.jit(trainer.update), []
    for _ in range(20):
        state, carry, metrics = update(state, carry, None, step)
        rounds.append([state.params["batches"], metrics["data"], metrics["cloned"]])
    wanted = {1: [30, 1, 1], 2: [32, 0.5, 0.5], 4: [36, 0.5, 0.3], 19: [66, 0.2, 0.03]}
    np.testing.assert_allclose([rounds[n] for n in wanted], [*wanted.values()], atol=0.02)


class Joins(Tally):
    def update(self, state, batch, step):
        return state, {"steps": batch.steps.max()}


@pytest.mark.parametrize(("source", "joins"), [("production={}", 1), ("data.sources=[logs]", 3)])
def test_what_a_former_champion_did_next_is_no_part_of_a_target(monkeypatch, source, joins):
    seen, ones = np.arange(101, dtype="f")[:, None], np.ones(100, "f")
    steps = Steps(seen[:-1], ones[:, None], ones, ones, ones < 0, ones < 0, seen[1:])
    monkeypatch.setattr(LoggedSteps, "newest", lambda *_: steps)
    box = {"box": {"low": -1, "high": 1, "shape": [1]}}
    env = {"name": "spaces", "observation": box, "action": box}
    recipe = load_recipe({"name": "own", "method": "sac", "env": env}, [source])
    learner, key = Joins(recipe, build_method(recipe).env), jax.random.key(0)
    trainer = ReplayTrainer(learner, NO_EXPERIENCE, api.Seed(0), False)
    state = learner.init(key)
    step = api.Step(key, 0, {}, trainer.stored(state, range(1)))
    assert (
        jax.jit(trainer.update)(state, trainer.begin(state, key), None, step)[2]["steps"] == joins
    )


class Paced(Tally):
    data_pace = SacLearner.data_pace
    _explores = False

    def update(self, state, batch, step):
        return state, {"pace": step.numbers["data_pace"]}


@pytest.mark.parametrize(
    ("generation", "count", "learned", "pace"),
    [(1, 0, 0, 3), (2, 0, 0, 3), (1, 9, 50, 1), (1, 0, 50, 1), (2, 1, 50, 1)],
    ids=["first", "after an abandoned one", "fork", "import", "more train.steps"],
)
def test_only_new_networks_learn_faster_from_fewer_batches(
    monkeypatch, generation, count, learned, pace
):
    seen, ones = np.zeros((100, 4), "f"), np.ones(100, "f")
    steps = Steps(seen, np.int32(ones), ones, ones, np.arange(100) % 10 == 9, ones < 0, seen)
    monkeypatch.setattr(LoggedSteps, "newest", lambda *_: steps)
    recipe = dqn("env.name=cartpole")
    data_only = {"train": recipe.train.model_copy(update={"env_steps": 0, "steps": 2})}
    learner = Paced(recipe.model_copy(update=data_only), recipe.env.build_for_line(0, False))
    trainer = ReplayTrainer(learner, replace(NO_EXPERIENCE, generation=generation), api.Seed(0), 0)
    state = api.State({"statistics": {"values": {"count": np.float32(learned)}}}, ())
    step = api.Step(key := jax.random.key(0), count, {}, trainer.stored(state, range(2)))

    assert step.stored.data_updates == (1000 + 9 * 150 // pace) // 2
    assert jax.jit(trainer.update)(state, trainer.begin(state, key), None, step)[2]["pace"] == pace


class Descent(Tally):
    """Descends a constant slope, so its parameter is the sum of its step sizes."""

    def init(self, key):
        return api.State(jnp.zeros(()), api.build_optimiser(self.recipe.train).init(jnp.zeros(())))

    def update(self, state, batch, step):
        each = self.recipe.replay.updates
        optimiser = api.build_optimiser(self.recipe.train, steps_per_update=each)
        return api.apply_gradients(optimiser, state, -jnp.ones(())), {}


@pytest.mark.parametrize(
    "schedule",
    [
        ["train.optimizer=sgd", "train.decay={kind: linear, steps: 4}"],
        ["train.optimizer=[{name: scale, step_size: {kind: linear, start: 1, steps: 4}}]"],
    ],
)
def test_schedules_count_rounds_however_many_batches_the_data_gives_them(monkeypatch, schedule):
    seen, ones = np.zeros((100, 4), "f"), np.ones(100, "f")
    steps = Steps(seen, np.int32(ones), ones, -ones, ones > 0, ones < 0, seen)
    monkeypatch.setattr(LoggedSteps, "newest", lambda *_: steps)
    rates = "train.learning_rate=1", "train.weight_decay=0", "replay.data_updates=30"
    recipe = dqn("env.name=cartpole", *rates, *schedule)
    data_only = {"train": recipe.train.model_copy(update={"env_steps": 0})}
    learner = Descent(recipe.model_copy(update=data_only), recipe.env.build_for_line(0, False))
    trainer, key = ReplayTrainer(learner, NO_EXPERIENCE, api.Seed(0), False), jax.random.key(0)
    state, update, sums = learner.init(key), jax.jit(trainer.update), []
    carry, stored = trainer.begin(state, key), trainer.stored(state, range(2))
    for count in range(3):
        state = update(state, carry, None, api.Step(key, jnp.int32(count), {}, stored))[0]
        sums.append(state.params)
    np.testing.assert_allclose(sums, [10, 17.5, 22.5], rtol=1e-6)


def test_the_replay_is_bounded_in_bytes_and_data_must_have_steps():
    recipe = dqn("env.name=cartpole", "replay.capacity=1000000", "replay.megabytes=1")
    learner = Tally(recipe, recipe.env.build_for_line(0, False))
    stored = ReplayTrainer(learner, NO_EXPERIENCE, api.Seed(0), False).stored(None, range(2))
    assert sum(x.nbytes for x in stored.earlier.transitions) == pytest.approx(2**20, abs=100)
    learner.recipe = recipe.model_copy(
        update={"train": recipe.train.model_copy(update={"env_steps": 0})}
    )
    with pytest.raises(api.InputError, match="no steps to learn from"):
        ReplayTrainer(learner, NO_EXPERIENCE, api.Seed(0), False).stored(None, range(2))


def test_the_log_reads_only_the_newest_chunks_and_drops_what_is_not_finite(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "CHUNK_BYTES", 60)  # Two steps.
    store, segments = Store.open(str(tmp_path)), []
    for number, steps in enumerate([[1, 2, 3, 4], [5, np.nan, 6, 7]], 1):
        out = store.attempt(f"line/{number:06d}/collect-replay")
        summary = api.Segment(numbered(steps), np.zeros(4, int)).write(out)
        segments.append(out.commit(provenance(dqn(), "run"), "collect", number, [], summary))
    next(tmp_path.glob("lines/line/000001/*/*/steps/000000")).unlink()
    read = api.EpisodeLog(api.Experience(store, [], segments, 3)).newest(4, numbered([]))
    assert read.reward.tolist() == [4, 5, 6, 7]


def logged_night(line, recipe, steps):
    """Plans a generation, appends these steps and makes it the head. Returns what it read."""
    number = line.registry().head + 1
    run = SimpleNamespace(line=line, recipe=recipe, id="run", datasets=[], held_out=[])
    write_plan(line, number, run, next_plan(run, number))
    work = Generation(line, number, "run")
    earlier, out = api.EpisodeLog(work.experience), work.attempt("collect-replay")
    if steps is not None:
        new = earlier.continued(api.Segment(steps, np.zeros(len(steps.reward), int)), 40, 3)
        work.commit(out, "collect", [], new.write(out))
    work.attempt("train").commit(provenance(recipe, "run"), "train", number, [], {})
    line.registry().head = number
    return work.plan.replay, earlier.newest(40, numbered([]))


@pytest.fixture
def planned(tmp_path):
    """A line with only its first plan."""
    line, recipe = Line(Store.open(str(tmp_path)), "dqn"), dqn()
    none = dict.fromkeys(["parent", "champion", "collector"])
    plan = Plan(**none, datasets=[], replay=[], rollbacks=0, changed={})
    write_plan(line, 0, SimpleNamespace(recipe=recipe, id="run"), plan)
    registry = SimpleNamespace(head=0, champion=0, pruned=None, rollbacks=lambda: 0)
    line.registry = line.find_registry = lambda: registry
    return line, recipe


def test_a_night_reads_few_segments_and_all_the_newest_steps_whatever_the_budgets(planned):
    taken = 0
    for size in [2, 2, 2, 2, 30, 0, 1, 1, 1, 1, 1, 1, 40, 1, 0]:
        window, read = logged_night(*planned, numbered(taken + np.arange(size)) if size else None)
        assert read.reward.tolist() == list(range(taken))[-40:]
        assert len(window) <= 5
        taken += size
    assert window == [13, 14, 15]
    shards = [planned[0].find(number, "collect-replay") for number in range(1, 15)]
    assert sum(shard.summary["steps"] for shard in shards if shard) == taken


@pytest.mark.parametrize("rows", [1, 2, 3, 5])
def test_each_copys_steps_stay_together_in_any_number_of_rows(tmp_path, rows):
    """A step's number says its night, its copy and its place. The second night lost one step."""
    store, segments = Store.open(str(tmp_path)), []
    nights = [[110, 120, 111, 121, 112, 122], [210, 220, 230, 211, 231, 212, 221, 232, 213]]
    for number, night in enumerate(nights, 1):
        out = store.attempt(f"line/{number:06d}/collect-replay")
        summary = api.Segment(numbered(night), np.array(night) // 10 % 10).write(out)
        segments.append(out.commit(provenance(dqn(), "run"), "collect", number, [], summary))
    read = api.EpisodeLog(api.Experience(store, [], segments, 3)).newest(99, numbered([]), rows)
    assert sorted(read.reward) == sorted([*nights[0], *nights[1]][15 % rows :])
    numbers, cut = read.reward.reshape(-1, rows), read.truncated.reshape(-1, rows)
    np.testing.assert_array_equal(np.diff(numbers, axis=0, append=0) != 1, cut)
    assert cut.sum() <= 5 + 2 * (rows - 1)


def test_a_true_end_is_kept_whatever_it_led_to(planned):
    steps = numbered([1, -2, 3])._replace(next_observation=np.float32([2, np.nan, np.inf]))
    logged_night(*planned, steps)
    read = logged_night(*planned, None)[1]
    assert (read.reward.tolist(), read.next_observation.tolist()) == ([1, -2], [2, 0])


def test_the_example_is_short_and_uses_only_the_api():
    text = "".join(path.read_text() for path in EXAMPLE.glob("*.*"))
    assert text.count("\n") < 250
    assert set(re.findall(r"^(?:from|import) sparring(?:\.| import )?(\w*)", text, re.M)) == {"api"}


def test_a_vectorized_environments_resets_do_not_enter_the_replay(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    env = "env.id=tests.support.own_envs:Counters-v0", "env.vectorized=true"
    method = build_method(dqn(*env, "env.options={mode: NextStep, ending: truncated}"))
    key = jax.random.key(0)
    state = jax.jit(method.initial_state)(key)
    with closing(method.trainer(NO_EXPERIENCE, api.Seed(0))) as trainer:
        step = api.Step(key, 0, {k: np.float32(v) for k, v in trainer.numbers().items()})
        step = step._replace(stored=trainer.stored(state, range(2)))
        carry, update = trainer.begin(state, key), jax.jit(trainer.update)
        for count in range(2):
            state, carry, _ = update(state, carry, trainer.batch(count, range(2), state), step)
    steps, copies, _ = trainer.segment(jax.device_get(carry))
    assert steps.observation[copies == 1, 0].tolist() == [0, 1, 2] * 2
    assert steps.next_observation[copies == 1, 0].tolist() == [1, 2, 3] * 2
    assert steps.truncated[copies == 1].tolist() == [False, False, True] * 2


@pytest.mark.slow
def test_a_line_stores_only_new_steps_and_goes_on_to_the_same_bits(tmp_path, monkeypatch):
    line = run_generations(dqn(), tmp_path, 3)
    trained = [line.manifest(number, "train") for number in (1, 2, 3)]
    assert [each.summary["replay_size"] for each in trained] == [24, 40, 40]
    assert [line.manifest(n, "collect-replay").summary["steps"] for n in (1, 2, 3)] == [24] * 3

    # The fourth generation is stopped midway, and then killed between its segment and checkpoint.
    monkeypatch.setattr(replay, "MOST_SEGMENTS", 1)  # It also takes in the earlier steps.
    work = open_generation(start(dqn(), tmp_path), 0)

    def stop(*_):
        raise TerminatedError("stopped")

    for fault in (
        (Loop, "_save_or_stop", lambda loop, done: stop(loop._save(done))),
        (train_stage, "describe_machine", stop),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(*fault)
            with pytest.raises(TerminatedError):
                train_stage.train(Generation(line, 4, work.run_id))
    assert work.find("collect-replay").summary["copied"] == 16
    run_generations(dqn(), tmp_path)
    assert line.manifest(4, "train").summary["resumed_at"] == 1
    found = reproduce(line.store, f"{line.name}@4")
    assert found["identical"]
    assert "data" not in found["differences"]

    run_generations(dqn(), tmp_path)  # A rollback to the fourth would read from the second on.
    deleted = {each.id for each in prune(line, 1, apply=True).deletions if each.kind == "episodes"}
    assert deleted == {line.id(1, "collect-replay")}
    assert not verify(line).problems
    blob = next(tmp_path.glob("lines/*/000004/collect-replay/*/steps/*"))
    blob.write_bytes(b"damaged")
    assert list(verify(line).problems) == [blob.relative_to(tmp_path).as_posix()]
    assert sparring.load_policy(line.name, str(tmp_path))(np.zeros(4, "float32")) in (0, 1)
