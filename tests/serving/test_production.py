import asyncio
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from aiohttp import web
from scipy import stats

import sparring
from sparring.common import clock
from sparring.common.errors import InputError, StoreError
from sparring.loop.agents import load_reference
from sparring.recipe.loading import recipe_from_json
from sparring.serving import routing
from sparring.serving.app import application
from sparring.serving.champions import Champions
from sparring.serving.rewards import Access
from sparring.serving.routing import Episodes, Split
from sparring.store.decisions import writer
from sparring.store.decisions.head import read
from sparring.store.decisions.in_force import put_in_force
from sparring.store.decisions.joining import settle
from sparring.store.decisions.rows import decision_id
from sparring.store.line import Line
from sparring.store.records.checksummed_json import seal
from sparring.store.records.registry import Canary
from sparring.store.watched import LogAlarm, Watched, watched_key
from tests.support.server import Server, eventually, network, serving, store_folders, tensors

PRODUCTION = {"explore": 0.3, "action": {"discrete": 3}, "reward": {"bounds": [-1, 1]}}
ROW = {"x": [[1.0, 2.0, 0.0]], "action_mask": [[True, True, False]]}
NAMES = [f"episode {number}" for number in range(200)]


def chooser(operator):
    signature = "(float[N, 3] x, bool[N, 3] action_mask) => (int64[N] action)"
    return {"policy.onnx": network(signature, f"action = {operator} <axis = 1, keepdims = 0> (x)")}


@pytest.fixture
def line(store):
    """Its champion 1 takes the greatest of `x`, and 2 and 3 take the least."""
    files = map(chooser, ["ArgMax", "ArgMax", "ArgMin", "ArgMin"])
    line = store_folders(store, *files, production=PRODUCTION)
    crown(line, 1)
    return line


def crown(line, generation):
    line.update(lambda registry: registry.after("promote", generation, "", "", ""))


def try_out(line, generation, share=0.25):
    queued = {"next_canary": Canary(generation=generation, share=share), "canary": None}
    return line.update(lambda registry: registry.model_copy(update=queued).trying_next("", "now"))


class Replica(Server):
    """A server in this process, which looks at the registry only when told to."""

    def __init__(self, line, access=Access(), most_rows=4096):  # noqa: B008
        self.champions = Champions(line, line.registry().champion, most_rows, follows=True)
        self._runner = web.AppRunner(application(self.champions, 2**24, access))
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._await(self._runner.setup())
        self._await(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v2/models/{line.name}"
        super().__init__(None, url, None)

    def _await(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self):
        if self._runner.sites:
            self._await(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)

    def ask(self, count, path="", **more):
        return self.infer(path, **{name: row * count for name, row in ROW.items()}, **more)[1]

    def generations(self, names=NAMES):
        return self.ask(len(names), episode=names)["generation"]

    def reward(self, rewards, **options):
        return requests.post(f"{self.url}/rewards", json=rewards, **options)

    def metrics(self):
        return requests.get(f"{self.root}/metrics").text


@pytest.fixture
def replica():
    with ExitStack() as stack:

        def start(*arguments):
            stack.callback((server := Replica(*arguments)).close)
            return server

        yield start


def logged(line):
    """All rows by their ids, as they are settled two hours from now."""
    clock.set_to(clock.now() + 7200)
    try:
        settle(line, 3600, -1)
    finally:
        clock.set_to(None)
    rows = [row for page in read(line) for row in page]
    by_id = {decision_id(row["time"], int(row["serial"])): row for row in rows}
    assert len(by_id) == len(rows)
    return by_id


def test_it_explores_within_the_mask_and_logs_what_it_answered(line, replica):
    server = replica(line)
    about = requests.get(server.url).json()
    assert {"name": "episode", "datatype": "BYTES", "shape": [-1]} in about["inputs"]
    assert {"name": "decision", "datatype": "BYTES", "shape": [-1]} in about["outputs"]
    answer = server.ask(2000)
    assert answer["probability"] == pytest.approx(np.array([0.15, 0.85])[answer["action"]])
    assert stats.binomtest(int(answer["action"].sum()), 2000, 0.85).pvalue > 1e-6
    server.close()
    rows = logged(line)
    assert list(rows) == list(answer["decision"])
    for name in ("action", "probability", "generation"):
        assert [row[name] for row in rows.values()] == answer[name].tolist()
    row = rows[answer["decision"][0]]
    assert {name: [row[name].tolist()] for name in ROW} == ROW
    assert (row["explore"], row["canary"]) == (0.3, -1)


def test_the_newest_run_decides_whether_anything_is_logged(store, replica):
    crown(line := store_folders(store, chooser("ArgMax"), chooser("ArgMax")), 1)
    server = replica(line)
    assert list(server.ask(1)) == ["action"]
    assert server.reward([]).status_code == 404
    assert server.post(tensors(**ROW, episode=["a"])).status_code == 400
    assert "own way of acting" in server.post(tensors(**ROW), actions="sampled").json()["error"]
    assert not Path(store.uri, "lines/own/log").exists()
    without = line.manifest(0, "plan").recipe
    put_in_force(line, recipe_from_json(without | {"production": PRODUCTION}), line.registry())
    server.champions.refresh()
    first = server.ask(1)["decision"]
    put_in_force(line, recipe_from_json(without), line.registry())
    server.champions.refresh()
    assert list(server.ask(1)) == ["action"]
    server.close()
    assert list(logged(line)) == list(first)


def test_a_bad_reward_is_refused_and_spoils_no_other(line, replica):
    one, other = replica(line), replica(line)
    a, b, c = one.ask(3, episode=["a", "b", "c"])["decision"]
    bad = [{"decision": b, "reward": value} for value in (1.5, "1", None, True, 10**400)]
    bad += [{"decision": "b", "reward": 0}, {"decision": b, "reward": 0, "Done": True}, [b, 0]]
    answer = other.reward([{"decision": a, "reward": 0.5, "done": True}, *bad])
    assert (answer.status_code, answer.json()["accepted"]) == (400, 1)
    assert answer.json()["refused"] == list(range(1, 9))
    assert "from -1 to 1" in answer.json()["error"]
    for body in (f'[{{"decision": "{b}", "reward": NaN}}]', "{}", "[" * 10**5, b"\xff"):
        assert requests.post(f"{one.url}/rewards", body).status_code == 400
    assert one.reward([{"decision": c, "reward": 1}]).json() == {"accepted": 1}
    one.close(), other.close()
    rows = logged(line)
    assert [rows[key][["reward", "missing", "done"]].tolist() for key in (a, b, c)] == [
        (0.5, False, True),
        (-1, True, False),
        (1, False, False),
    ]


@pytest.mark.parametrize(
    ("access", "statuses"),
    [
        (Access("", on_loopback=False), [403, 403, 403]),
        (Access("s3", on_loopback=False), [401, 401, 200]),
        (Access("s3", on_loopback=True), [401, 401, 200]),
    ],
)
def test_rewards_need_the_token(line, replica, access, statuses):
    server = replica(line, access)
    sent = [{"Authorization": value} for value in (None, "Bearer é", "Bearer s3")]
    assert [server.reward([], headers=each).status_code for each in sent] == statuses
    assert len(server.ask(1)["decision"]) == 1


def test_episodes_and_decisions_travel_as_binary_tensors(line, replica):
    server = replica(line)

    def post(raw):
        size = {"binary_data_size": len(raw)}
        names = {"name": "episode", "shape": [1], "datatype": "BYTES", "parameters": size}
        asked = {"inputs": [*tensors(**ROW), names], "outputs": [{"name": "decision"}]}
        head = json.dumps(asked | {"parameters": {"binary_data_output": True}}).encode()
        headers = {"Inference-Header-Content-Length": str(len(head))}
        return requests.post(f"{server.url}/infer", head + raw, headers=headers)

    raw = post(b"\2\0\0\0\xc3\xa9").content[-34:]
    server.ask(1, episode=[["é"]])
    assert [post(each).status_code for each in (b"\3\0\0\0ab", b"\0" * 8, b"")] == [400] * 3
    assert server.post(tensors(**ROW, episode=[7])).status_code == 400
    server.close()
    rows = logged(line)
    assert raw == b"\x1e\0\0\0" + next(iter(rows)).encode()
    assert [row["step"] for row in rows.values()] == [0, 1]


@pytest.mark.parametrize("fields", [{"actions": "sampled"}, {"parameters": {"actions": "greedy"}}])
def test_another_way_of_acting_is_refused(line, replica, fields):
    answer = replica(line).post(tensors(**ROW), **fields)
    assert (answer.status_code, "'exploring'" in answer.json()["error"]) == (400, True)


def test_it_answers_while_the_store_is_away_and_counts_what_it_drops(line, replica, monkeypatch):
    def away(*arguments):
        raise StoreError("It is away.")

    monkeypatch.setattr(writer.Writer.__init__, "__defaults__", (20_000,))
    server = replica(line)
    with monkeypatch.context() as patch:
        patch.setattr(line.store.objects, "put", away)
        kept, dropped = server.ask(50)["decision"], server.ask(60)["decision"]
        eventually(lambda: 'sparring_log_failing{line="own"} 1' in server.metrics())
        assert server.reward([{"decision": d, "reward": 1} for d in dropped]).status_code == 503
        assert 'sparring_log_dropped_total{kind="decisions",line="own"} 60' in server.metrics()
    server.close()
    assert list(logged(line)) == list(kept)


def test_canaries_get_their_shares_independently_of_each_other(line):
    names = [f"user-{number}".encode() for number in range(20_000)]
    splits = [Split.of(try_out(line, number)) for number in (2, 3)]
    first, second = (np.array([each.route(n).generation != 1 for n in names]) for each in splits)
    alone = [splits[0].route(None).generation == 2 for _ in names]
    for hits, share in [(first, 0.25), (first & second, 0.0625), (alone, 0.25)]:
        assert stats.binomtest(int(sum(hits)), len(names), share).pvalue > 1e-6


def test_an_episode_keeps_its_generation_across_replicas_restarts_and_champions(line, replica):
    try_out(line, 2)
    first, second = replica(line), replica(line)
    began = first.generations()
    assert set(began) == {1, 2}
    assert np.array_equal(replica(line).generations(), began)
    assert 'sparring_canary_generation{line="own"} 2' in first.metrics()
    crown(line, 3)
    first.champions.refresh(), second.champions.refresh()
    first.close()
    for server in (second, replica(line)):
        assert np.array_equal(server.generations(), began)
        assert set(server.generations(["new", ""])) == {3}
    last = second.ask(1, episode=NAMES[:1])["decision"][0]
    second.reward([{"decision": last, "reward": 0, "done": True}])
    assert second.generations(NAMES[:2]).tolist() == [3, began[1]]


def test_each_row_is_answered_and_logged_by_its_own_generation(line, replica):
    try_out(line, 2, share=0.5)
    server = replica(line)
    x = np.random.default_rng(0).normal(size=(200, 3))
    mask, revision = np.ones((200, 3), bool), line.registry().revision
    answer = server.infer(x=x, action_mask=mask, episode=NAMES)[1]
    own = np.where(answer["generation"] == 1, x.argmax(1), x.argmin(1))
    assert answer["probability"] == pytest.approx(0.1 + 0.7 * (answer["action"] == own))
    named = server.ask(200, "/versions/2", episode=NAMES)["decision"]
    server.close()
    rows = logged(line)
    assert np.array_equal([rows[key]["x"] for key in answer["decision"]], x.astype("f4"))
    assert {rows[key][["canary", "share"]].tolist() for key in answer["decision"]} == {(2, 0.5)}
    assert {rows[key][["generation", "canary"]].tolist() for key in named} == {(2, -1)}
    assert line.registry().revision == revision


def test_requests_that_share_a_call_keep_their_own_episodes(line, replica):
    try_out(line, 2, share=0.5)
    server = replica(line)
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda name: server.ask(2, episode=[name] * 2), NAMES[:64]))
    server.close()
    rows = logged(line)
    for answer in answers:
        one, other = (rows[key] for key in answer["decision"])
        assert (one["episode"], one["step"], other["step"]) == (other["episode"], 0, 1)
        assert (one["generation"], one["canary"]) == (answer["generation"][0], 2)


def test_an_episode_that_never_ends_leaves_a_former_champion(line, monkeypatch):
    episodes = Episodes(line)
    assert [episodes.route(b"a", Split(number)).generation for number in (1, 2)] == [1, 1]
    episodes.tell()
    later = clock.now() + routing.KEPT_SECONDS + 2
    monkeypatch.setattr(clock, "now", lambda: later)
    episodes.hear()
    assert episodes.route(b"a", Split(2)).generation == 2
    assert not list(line.store.objects.list("lines/own/log/episodes/"))


def test_a_canary_that_cannot_answer_gets_no_episodes(store, replica):
    broken = {"policy.onnx": b"no network"}
    line = store_folders(store, *[chooser("ArgMax")] * 2, broken, production=PRODUCTION)
    crown(line, 1), try_out(line, 2)
    server = replica(line)
    assert set(server.generations()) == {1}
    server.close()
    assert {row["canary"] for row in logged(line).values()} == {-1}


def test_a_canary_that_fails_on_a_request_leaves_it_and_all_others_to_the_champion(store, replica):
    signature = "(float[N, 3] x, bool[N, 3] action_mask) => (int64[N] action)"
    body = "axes = Constant <value_ints = [1]> () top = ReduceMax <keepdims = 0> (x, axes) "
    body += "action = Cast <to = 7> (top)"
    fragile = {"policy.onnx": network(signature, body)}
    line = store_folders(store, *[chooser("ArgMax")] * 2, fragile, production=PRODUCTION)
    crown(line, 1), try_out(line, 2)
    server = replica(line)
    unanswerable = {"x": ROW["x"] * 200, "action_mask": [[False] * 3] * 200}
    assert server.post(tensors(**unanswerable)).status_code == 400
    assert set(server.generations()) == {1, 2}
    hard = server.infer(x=[[7.0, 0, 0]] * 200, action_mask=ROW["action_mask"] * 200, episode=NAMES)
    server.champions.refresh()
    assert set(hard[1]["generation"]) == set(server.ask(200)["generation"]) == {1}
    server.close()
    assert len(logged(line)) == 600


def test_a_store_that_is_moved_away_is_not_made_anew(line, replica):
    server, root = replica(line), Path(line.store.uri)
    away = root.rename(root.with_name(f"{root.name}-away"))
    made = server.ask(3)["decision"]
    eventually(lambda: 'sparring_log_failing{line="own"} 1' in server.metrics())
    assert not root.exists()
    away.rename(root)
    server.close()
    assert list(logged(line)) == list(made)


def test_a_champion_whose_decisions_the_log_would_lose_is_not_served(store, replica):
    def taking(tensor):
        body = f"action = ArgMax <axis = 1, keepdims = 0> ({tensor.split()[-1]})"
        return {"policy.onnx": network(f"({tensor}) => (int64[N] action)", body)}

    others = taking("float[N, 3] y"), taking("float[N, 3] position")
    line = store_folders(store, *[chooser("ArgMax")] * 2, *others, production=PRODUCTION)
    crown(line, 1)
    (server := replica(line)).ask(1), server.close(), logged(line)
    crown(line, 2)
    assert "the line's log holds" in str(replica(line).champions.held_back)
    crown(line, 3)
    with pytest.raises(InputError, match="has its own 'position'"):
        replica(line)


def test_the_verdict_and_the_alarms_are_offered(line, replica):
    server = replica(line)
    assert requests.get(f"{server.url}/canary").status_code == 404
    trial = try_out(line, 2).canary.model_copy(update={"state": "withdrawn", "gain": -0.5})
    line.update(lambda registry: registry.concluding(trial, "", "later")), try_out(line, 3)
    live = line.registry().canary.model_copy(update={"episodes": 7})
    found = {"alarms": [LogAlarm(kind="stopped", text="", generation=1)], "canary": live}
    watched = Watched(checked=5, decisions=0, rewards=0, returns=[], state={}, **found)
    line.store.objects.put(watched_key(line), seal(watched))
    server.champions.refresh()
    for kind, value in [("stopped", 1), ("falling-rewards", 0)]:
        assert f'sparring_alarm{{kind="{kind}",line="own"}} {value}' in server.metrics()
    newest, former = (requests.get(f"{server.url}/canary{q}").json() for q in ("", "?generation=2"))
    assert (newest["generation"], newest["state"], newest["episodes"]) == (3, "running", 7)
    assert (former["state"], former["gain"]) == ("withdrawn", -0.5)


def test_a_logged_episode_is_replayed_through_the_memory(store):
    signature = "(float[N, 1] x, float[N, 1] sum) => (float[N, 1] action, float[N, 1] next_sum)"
    adder = {"policy.onnx": network(signature, "action = Add(x, sum) next_sum = Add(x, sum)")}
    production = {"action": {"box": {"low": 0, "high": 9}}}
    store_folders(store, adder, production=production)
    agent = load_reference(store, "own@0")
    explorer, x = agent.explorer(agent.recipe.production), np.arange(900.0)[:, None]
    first = np.random.default_rng(0).random(900) < 0.4
    expected = np.concatenate([each.cumsum(0) for each in np.split(x, np.flatnonzero(first))])
    assert np.array_equal(explorer.chosen({"x": x}, first)["action"], expected)
    assert np.array_equal(explorer.chosen({"x": x})["action"], x)
    shutil.rmtree(store.uri)
    store_folders(store, adder, production={"action": {"multi_discrete": [2, 2]}})
    with pytest.raises(InputError, match=r"needs the output 'action', as INT32 \[batch, 2\]"):
        (agent := load_reference(store, "own@0")).explorer(agent.recipe.production)


def test_it_waits_for_its_line_and_a_clean_stop_finishes_a_request_in_flight(store):
    with serving("own", store.uri) as server:
        assert requests.get(f"{server.root}/v2/health/live").ok
        assert "does not exist yet" in requests.get(f"{server.url}/ready").json()["error"]
        assert "There is no line 'own'" in server.log.read_text()
        crown(line := store_folders(store, *[chooser("ArgMax")] * 2, production=PRODUCTION), 1)
        eventually(lambda: requests.get(f"{server.root}/v2/health/ready").ok)
        url, body = urlsplit(server.url), json.dumps({"inputs": tensors(**ROW)}).encode()
        head = f"POST {url.path}/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
            connection.sendall(head.encode() + body[:9])
            earlier = server.infer(**ROW)[1]["decision"][0]
            server.process.terminate()
            with pytest.raises(requests.ConnectionError):
                eventually(lambda: not requests.get(server.url).ok)
            connection.sendall(body[9:])
            (answer := HTTPResponse(connection)).begin()
            outputs = {each["name"]: each["data"] for each in json.load(answer)["outputs"]}
        assert server.process.wait(120) == 0
    assert list(logged(line)) == [earlier, *outputs["decision"]]


@pytest.mark.slow
def test_a_rule_explores_beside_a_canary_with_memory(store, replica, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/rules.py").write_text("def push(seen):\n    return int(seen[2] > 0)\n")
    changes = ["model.kind=gru", "baseline=rules:push", f"code={tmp_path / 'code'}"]
    changes += ["evaluate.actions=greedy", "production.explore=0.5"]
    changes += ["evaluate.floors=[{score: return, at_least: 1e9}]"]
    (tmp_path / "pole.yaml").write_text("method: memory\nenv: {name: cartpole}\n")
    recipe = sparring.load_recipe(tmp_path / "pole.yaml", changes, smoke=True)
    sparring.run(recipe, store.uri)
    try_out(line := Line(store, recipe.name), 1, share=0.5)
    server = replica(line, Access(), 60)
    seen = np.random.default_rng(0).normal(size=(2, 60, 4)).astype("f4")
    first = server.infer(observation=seen[0], episode=NAMES[:60])[1]
    carry = {name: array for name, array in first.items() if name.startswith("carry")}
    second = server.infer(observation=seen[1], episode=NAMES[:60], **carry)[1]
    assert carry
    assert set(server.infer(observation=seen[0])[1]["generation"]) == {0}
    by_rule = second["generation"] == 0
    assert 0 < by_rule.sum() < 60
    expected = 0.25 + 0.5 * (second["action"] == (seen[1, :, 2] > 0))
    assert np.array_equal(second["probability"][by_rule], expected[by_rule])
    explorer = load_reference(store, f"{recipe.name}@1").explorer(recipe.production)
    actions = {"action": np.stack([first["action"], second["action"]], 1).ravel()}
    steps = {"observation": seen.swapaxes(0, 1).reshape(120, 4)}
    replayed = explorer.probability(steps, actions, np.arange(120) % 2 == 0)[1::2]
    assert np.array_equal(second["probability"][~by_rule], replayed[~by_rule])
