"""A store of each method, as each release wrote it. Trained bits depend on the processor, so only
stored ones are compared."""

import json
from pathlib import Path

import pytest

import sparring
from sparring.recipe.migrations import with_todays_keys
from tests.released import surface
from tests.released.surface import FROZEN, cli_json, fields

STORES = [(it.parent.name, it.name.split(".")[0]) for it in sorted(FROZEN.glob("*/*.tar.xz"))]


def each_store(keep=lambda method: True):
    return pytest.mark.parametrize(("commit", "method"), [it for it in STORES if keep(it[1])])


@each_store()
def test_it_opens_verifies_and_reports(method, old):
    new = {command[0]: cli_json(*command) for command in surface.looking(method)}
    for command in surface.looking(method):
        assert fields(old[" ".join(command)]) <= fields(new[command[0]]), command
    status = old[f"status {method}"]
    for before, now in zip(status["generations"], new["status"]["generations"], strict=True):
        assert {key: now[key] for key in before} == before
    assert new["status"]["last_run"]["state"] == status["last_run"]["state"]
    assert new["verify"]["ok"]
    assert new["verify"]["objects"] == old[f"verify {method}"]["objects"]
    assert status["generations"][1]["params_sha256"][:8] in str(new["lineage"])
    assert method in Path("report.html").read_text()


@each_store(lambda method: method != "external")
def test_its_policy_acts_as_it_did(method, old):
    agent = sparring.load_policy(f"{method}@1")
    assert surface.actions(agent) == pytest.approx(old["actions"], abs=1e-3)


@pytest.mark.slow
@each_store()
def test_it_trains_on_with_an_unchanged_recipe_and_its_old_data(commit, method, old):
    old = old["run"]
    status = sparring.run(with_todays_keys(json.loads(Path("recipe.yaml").read_text())))
    assert fields(old) <= fields(status)
    before, added = status["generations"][1:]
    assert before["params_sha256"] == old["generations"][1]["params_sha256"]
    assert added["params_sha256"] != before["params_sha256"]
    assert set(added["changed"]) <= {"data.sources"}  # The folder has moved.
    if method in ("selfplay", "goal"):
        assert added["replay_size"] > before["replay_size"]
        newest, parent = cli_json("lineage", f"{method}@2")["checkpoints"][:2]
        assert len(newest["datasets"]) == len(parent["datasets"]) > 0
        # SGF files are read once more, since the first release misread some komi.
        read_again = (commit, method) == ("3032221", "selfplay")
        assert (newest["datasets"] != parent["datasets"]) == read_again
    assert cli_json("verify", method)["ok"]


@pytest.mark.slow
@each_store(lambda method: method == "selfplay")
def test_the_other_commands_keep_their_fields(old):
    for command in surface.USING:
        named = ("--to", "0") * (command[0] == "rollback")
        assert fields(old[" ".join(command)]) <= fields(cli_json(*command, *named)), command
    assert cli_json("verify", "selfplay")["ok"]


@each_store(lambda method: method in ("selfplay", "goal"))
def test_its_data_is_named_and_can_be_forgotten(method, old):
    name = cli_json("lineage", f"{method}@1")["files"][0]["name"]
    assert 1 in cli_json("forget", method, name, "--yes")["generations"]
    assert cli_json("verify", method)["ok"]
