"""A logged step reaches the learner exactly as the same step from the simulator does."""

import json
import sys
import warnings

import gymnasium as gym
import jax
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from pyarrow import parquet

from sparring.cli.data import inspect
from sparring.common.errors import InputError
from tests.support.logs import COLUMNS, Declared, Logs, episode

LENGTH = 4
pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")


class Rich(gym.Env):
    """Every kind of part. Its episodes end and are cut off by turns, and it keeps its own log."""

    observation_space = spaces.Dict(
        day=spaces.Discrete(7, start=1),
        shelf=spaces.Dict(stock=spaces.Box(0, 9, (2, 3), float), open=spaces.MultiBinary(2)),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-5, 5, (), int)]),
        view=spaces.Box(0, 255, (4, 5, 3), np.uint8),
    )
    action_space = spaces.Dict(price=spaces.Box(1, 3, (2,)), size=spaces.Discrete(3, start=5))
    log = []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
            self.episodes = 0
        self.t, self.episodes = 0, self.episodes + 1
        return self._observe()

    def _observe(self):
        self.seen, self.mask = self.observation_space.sample(), np.arange(3) != self.t % 3
        return self.seen, {"action_mask": self.mask}

    def step(self, action):
        row = {"id": self.episodes, "obs": self.seen, "legal": self.mask, "act": action}
        self.t += 1
        seen, info = self._observe()
        done, cut = (self.t == LENGTH and self.episodes % 2 == turn for turn in (0, 1))
        row |= {"gain": float(action["price"].sum()), "done": done, "cut": cut}
        self.log.append(row | {"next": seen, "next_legal": self.mask})
        return seen, row["gain"], done, cut, info


def plain(value):
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(key): plain(item) for key, item in items}
    return np.asarray(value).tolist()


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path, f"{__name__}:Rich")


@pytest.fixture
def played(logs, monkeypatch):
    """What a learner gets from the simulator in two episodes."""
    monkeypatch.setattr(Rich, "log", [])
    copies, steps = logs.recipe().environment(False).build_for_line(0, False).open(1), []
    seen = copies.reset([3])
    for t in range(2 * LENGTH):
        action = np.float32([[(t % LENGTH + 1) % 3, 1 + t / 8, 2.5]])
        result = copies.step(action)
        steps.append(jax.tree.map(np.copy, (seen, action, *result[2:5], result.final_observation)))
        seen = result.observation
    return jax.tree.map(lambda *each: np.concatenate(each), *steps)


def require_equal(steps, played):
    found = (steps.observation, steps.action, *steps[3:6], steps.next_observation)
    # The last step is a true end, and where it led has no meaning.
    ours, theirs = (
        (*each[:5], jax.tree.map(lambda x: x[:-1], each[5])) for each in (found, played)
    )
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), ours, theirs)


RICH = {"observation": "obs", "action": "act", "reward": "gain", "mask": "legal", "episode": "id"}
RICH |= {"terminated": "done", "truncated": "cut"}
RICH |= {"next_observation": "next", "next_mask": "next_legal"}


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_tables(form, logs, played):
    rows, columns = [plain(row) for row in Rich.log], RICH
    if form == "jsonl":
        (logs.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    elif form == "parquet":
        parquet.write_table(pa.Table.from_pylist(rows), logs.folder / "log.parquet")
    else:
        table = pa.Table.from_pylist(rows).flatten().flatten()
        logs.write("log.csv", table.to_pylist())
        parts = {key: f"obs.{key}" for key in ("day", "shelf", "view")}
        columns = RICH | {"observation": parts | {"pair": ["obs.pair.0", "obs.pair.1"]}}
    logged = logs.ingest(columns)
    require_equal(steps := logged.newest(99), played)
    assert logged.step_bytes * 2 * LENGTH == sum(x.nbytes for x in jax.tree.leaves(steps))


def test_an_action_that_the_mask_forbids_is_a_bad_row(logs, played):
    rows = [plain(row) for row in Rich.log]
    rows[1]["legal"] = [1, 1, 0]
    rows[2]["next_legal"] = [0, 0, 0]
    (logs.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(logs.ingest(RICH, max_bad_share=0.5)) == len(rows) - 2
    assert [(e["row"], e["column"]) for e in logs.skipped()] == [(2, "act.size"), (3, "next_legal")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": None}, "Name its flags in data.columns.mask"),
        ({"observation": ["a", "b"]}, "each of its parts: day, pair/0"),
        ({"action": {"price": "p", "size": "s", "colour": "c"}}, "'c' for a part"),
    ],
)
def test_columns_must_fit_the_spaces(change, message, logs):
    logs.write("log.csv", episode(0, 1))
    with pytest.raises(InputError, match=message):
        logs.ingest(RICH | change)


def test_a_compiled_environment_and_too_few_columns(tmp_path):
    logs = Logs(tmp_path, {"name": "cartpole"})
    logs.write("log.csv", [row | {"rest": "[0.5 -1.]"} for row in episode(1, 2)])
    with pytest.raises(InputError, match=r"gives 2 numbers .* has 4"):
        logs.ingest(COLUMNS)
    steps = logs.ingest(COLUMNS | {"observation": ["a", "rest", "b"]}).newest(9)
    assert steps.observation.tolist() == [[1, 0.5, -1, 0], [1, 0.5, -1, 1]]
    np.testing.assert_array_equal(steps.action, np.int32([0, 1]), strict=True)


def test_rounded_bounds_and_densities_are_no_faults(tmp_path, monkeypatch):
    monkeypatch.setattr(Declared, "action_space", spaces.Box(-np.pi, np.pi, (1,)))
    logs = Logs(tmp_path)
    logs.write("log.csv", [episode(0, 1)[0] | {"offer": each, "p": 4} for each in (3.1416, 3.15)])
    steps = logs.ingest(COLUMNS, max_bad_share=0.5).newest(9)
    assert (steps.action.tolist(), steps.probability.tolist()) == ([[np.float32(np.pi)]], [4])


def record_with_minari(logs, form, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(logs.folder))
    actions = [row["act"] for row in Rich.log]
    env = minari.DataCollector(Rich(), record_infos=True, data_format=form)
    env.reset(seed=3)
    for t, action in enumerate(actions):
        if any(env.step(action)[2:4]) and t < LENGTH:
            env.reset(options={"minari_autoseed": False})
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("shop/rule-v0")
    env.close()


@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_minari(form, logs, played, monkeypatch, capsys):
    record_with_minari(logs, form, monkeypatch)
    require_equal(logs.ingest(None).newest(99), played)
    assert (logs.total("episodes"), logs.total("steps"), logs.skipped()) == (2, 2 * LENGTH, [])
    inspect(str(logs.folder), as_json=True)
    (found,) = json.loads(capsys.readouterr().out)["datasets"]
    assert (found["episodes"], found["steps"]) == (2, 2 * LENGTH)


def test_minari_names_its_extra(logs, played, monkeypatch):
    record_with_minari(logs, "hdf5", monkeypatch)
    monkeypatch.setitem(sys.modules, "minari.dataset.minari_storage", None)
    with pytest.raises(InputError, match=r"pip install '\.\[minari\]'"):
        logs.ingest(None)


def test_choices_that_begin_elsewhere_are_refused_with_the_way_to_declare_them(tmp_path):
    env = {"name": "spaces", "observation": {"box": {"shape": [2]}}, "action": {"discrete": 3}}
    logs = Logs(tmp_path, env)
    logs.write("log.csv", [row | {"offer": row["offer"] - 1} for row in episode(0, 3)])
    with pytest.raises(InputError, match=r"If -1 is right.*\{discrete: 3, start: -1\}"):
        logs.ingest(COLUMNS)
    env["action"]["start"] = -1
    assert logs.ingest(COLUMNS).newest(9).action.tolist() == [0, 1, 2]
