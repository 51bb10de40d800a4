"""A sweep's rounds as pods."""

from sparring.store.store import Store
from tests.support import sparring_json


def test_two_rates_have_the_scores_of_a_local_run(trial, tmp_path):
    rates = "{train.learning_rate: [1e-4, 1e-2]}"
    sweep = f"sweep={{settings: {rates}, seeds: 1, fresh_seeds: 2, parallel: 2}}"
    given = "memory-cartpole", sweep, "cpu_devices=1"
    result = trial.submit(*given).end(0)
    assert result["state"] == "succeeded"
    assert "trials 2 of 2, shard 1: done" in result["shown"]
    settings = *given, *trial.settings()
    there = sparring_json("sweep", *settings, "--results", "--store", trial.store)
    here = sparring_json("sweep", *settings, "--store", tmp_path)
    assert len(there["trials"]) == 2
    assert (there["trials"], result["best"]) == (here["trials"], here["best"])
    assert bits(trial.store, there) == bits(str(tmp_path), here)


def bits(store, found):
    opened, lines = Store.open(store), [each["line"] for each in found["trials"]]
    return [opened.manifest(f"{line}/000001/train").summary["params_sha256"] for line in lines]
