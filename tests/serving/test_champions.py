import shutil

import numpy as np
import pytest
import requests

from sparring.common.errors import InputError
from sparring.serving.champions import Champions, HeldBackError
from sparring.store.forgotten import Order, write_order
from sparring.store.upkeep import rebuild
from sparring.store.upkeep.forget import finish_forgetting
from sparring.store.upkeep.gone import by_hand
from tests.support.server import eventually, network, serving, store_folders, tensors


def folder(body="action = Neg(x)", signature="(float[N, 2] x) => (float[N, 2] action)"):
    return {"policy.onnx": network(signature, body)}


def crown(line, generation):
    line.update(lambda registry: registry.after("promote", generation, "", "", ""))


def action(model):
    return model.answer({"x": np.float32([[1, 2]])})["action"].tolist()


@pytest.mark.parametrize(
    ("changed", "cause", "words"),
    [
        (
            folder(signature="(float[N, 3] x) => (float[N, 3] action)"),
            "differs",
            r"the input 'x' was FP32 \[batch, 2\] and is FP32 \[batch, 3\]",
        ),
        (
            folder("action = Cast <to = 7> (x)", "(float[N, 2] x) => (int64[N, 2] action)"),
            "differs",
            "the output 'action' was FP32",
        ),
        (
            folder("action = Neg(y)", "(float[N, 2] y) => (float[N, 2] action)"),
            "differs",
            "'x' is gone; the input 'y' is new",
        ),
        (folder("z = Sub(x, x) action = Div(z, z)"), "faulty", "came out as NaN"),
    ],
    ids=["width", "type", "name", "NaN"],
)
def test_the_server_keeps_its_model_until_a_fitting_one_is_champion(store, changed, cause, words):
    line = store_folders(store, folder(), folder(), changed, folder("action = Abs(x)"))
    crown(line, 1)
    champions = Champions(line, 1, 4, follows=True)
    crown(line, 2)
    for _ in range(2):
        with pytest.raises(HeldBackError, match=words) as held:
            champions.refresh()
    assert (held.value.cause, action(champions.current)) == (cause, [[-1, -2]])
    crown(line, 3)
    champions.refresh()
    assert action(champions.current) == [[1, 2]]


def test_a_new_line_of_the_same_name_is_served_only_when_it_is_trained_and_fits(store):
    crown(line := store_folders(store, folder(), folder()), 1)
    champions = Champions(line, 1, 4, follows=True)
    shutil.rmtree(store.uri)
    wider = folder(signature="(float[N, 3] x) => (float[N, 3] action)")
    store_folders(store, folder(), wider, folder("action = Abs(x)"), run_id="run-2")
    with pytest.raises(HeldBackError, match="untrained"):
        champions.refresh()
    crown(line, 1)
    with pytest.raises(HeldBackError, match=r"own@1 \(of a new line\) mean something else"):
        champions.refresh()
    assert action(champions.current) == action(champions.at_hand(1)) == [[-1, -2]]
    assert champions.fetch(0) is None
    crown(line, 2)
    champions.refresh()
    assert action(champions.current) == [[1, 2]]
    assert champions.fetch(1).inputs["x"].shape == (3,)


def test_a_repair_that_falls_back_to_the_untrained_generation_is_no_choice(store):
    line = store_folders(store, folder(), folder())
    crown(line, 1)
    champions = Champions(line, 1, 4, follows=True)
    line.update(lambda registry: registry.after("rollback", 0, rebuild.WHO, "", ""))
    with pytest.raises(HeldBackError, match="untrained"):
        champions.refresh()
    assert champions.current.generation == 1
    assert Champions(line, 0, 4, follows=True).current is None


def test_a_person_may_choose_the_untrained_generation(store):
    line = store_folders(store, folder(), folder())
    assert Champions(line, 0, 4, follows=True).current is None
    assert Champions(line, 0, 4, follows=False).current.generation == 0
    crown(line, 1)
    crown(line, 0)
    assert Champions(line, 0, 4, follows=True).current.generation == 0


def test_a_server_is_ready_from_the_first_promotion_and_says_why_it_holds_back(store):
    renamed = folder("action = Neg(y)", "(float[N, 2] y) => (float[N, 2] action)")
    line = store_folders(store, folder(), folder(), renamed)

    def holds(cause):
        metric = f'sparring_champion_held_back{{cause="{cause}",line="own"}} 1.0'
        return metric in requests.get(f"{server.root}/metrics").text

    with serving("own", store.uri) as server:
        routes = [f"{server.root}/v2/health/ready", f"{server.url}/ready", server.url]
        for answer in [*map(requests.get, routes), server.post(tensors(x=[[1, 2]]))]:
            assert answer.status_code == 503
            assert "untrained generation 0" in answer.json()["error"]
        assert holds("untrained")
        assert requests.get(f"{server.root}/v2/health/live").ok
        assert server.infer("/versions/0", x=[[1, 2]])[0] == 0
        crown(line, 1)
        eventually(lambda: not holds("untrained"))
        assert all(requests.get(route).ok for route in routes)
        crown(line, 2)
        eventually(lambda: holds("differs"))
        assert server.infer(x=[[1, 2]])[0] == 1
        assert "Still serving own@1. The inputs or outputs of own@2" in server.log.read_text()


def withdraw(line, generations, champion):
    def change(registry):
        after = registry.after("rollback", champion, "somebody", "", "", champion)
        event = after.history[-1].model_copy(update={"withdrawn": generations})
        return after.model_copy(update={"history": [*registry.history, event]})

    line.update(change)


def test_a_withdrawn_generation_is_served_no_longer_even_if_none_is_left(store):
    line = store_folders(store, folder(), folder(), folder("action = Abs(x)"))
    crown(line, 1), crown(line, 2)
    champions = Champions(line, 2, 4, follows=True)
    withdraw(line, [2], 1)
    champions.refresh()
    assert action(champions.current) == [[-1, -2]]
    assert (champions.versions(), champions.at_hand(2), champions.fetch(2)) == ([0, 1], None, None)
    withdraw(line, [1], 0)
    with pytest.raises(HeldBackError, match="untrained"):
        champions.refresh()
    assert (champions.current, champions.at_hand(1)) == (None, None)


def test_the_champion_of_a_line_that_forget_has_ended_is_served_no_longer(store):
    crown(line := store_folders(store, folder(), folder()), 1)
    champions, origin = Champions(line, 1, 4, follows=True), by_hand(line.manifest(0, "plan"))
    history = line.registry().history
    order = Order(files=[], who="", reason="", ends=line.identity(), history=history)
    write_order(line, "own/forgets/1", order, origin)
    finish_forgetting(line)
    with pytest.raises(InputError, match="no generation yet"):
        champions.refresh()
    assert (champions.current, champions.at_hand(1)) == (None, None)
