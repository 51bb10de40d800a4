import json
import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

from sparring.recipe.plugins import installed
from sparring.tools.device_check import cases, check, passes
from tests.support import ROOT, in_process


def test_every_method_in_jax_has_a_case():
    own = {each.name for each in installed("sparring.methods") if "sparring.methods" in each.value}
    assert set(cases.SOURCES) == own - {"external"}
    for method in cases.SOURCES:
        assert cases.exact(method).method == cases.as_shipped(method).method == method


def test_errors_are_shares_of_what_training_did():
    start, wanted = np.array([100.0, 100]), np.array([103.0, 104])
    assert passes.update_error(start, wanted, wanted + np.array([0, 0.5])) == pytest.approx(
        0.1, 0.01
    )
    assert passes.update_error(start, wanted, start) == pytest.approx(1, 0.01)
    rounded = np.nextafter(np.float32(start), np.float32(np.inf))
    assert 0 < passes.update_error(start, start, rounded) < check.TOLERANCES["update_error"]
    assert passes.loss_error({"a": -2, "b": 0}, {"a": -2, "b": 0.5}) == 0.25
    assert passes.loss_error({"a": 1}, {}) is None


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"update_error": 0.01}, "The update of w differs from the CPU's by 0.01."),
        ({"update_error": None}, "The update of w cannot be compared with the CPU's."),
        ({"loss_error": 0.002}, "The loss differs from the CPU's by 0.002."),
        ({"same_bits": False}, "Training twice with gpu_deterministic gave other bits."),
        ({"collected": {"steps": 8}}, "Collection gave {'steps': 8}, and the CPU's gave {}."),
        ({"error": "boom"}, "The pass 'compared' failed."),
    ],
)
def test_each_comparison_can_fail(change, fault):
    good = {"update_error": 1e-5, "loss_error": 0.0, "same_bits": True, "collected": {}}
    good["worst_array"] = "w"
    assert check.faults({"reference": {"collected": {}}, "compared": good}) == []
    assert check.faults({"reference": {"collected": {}}, "compared": good | change}) == [fault]


@pytest.mark.slow
def test_a_device_that_learns_one_percent_too_fast_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"])  # The check's recipes add to it.
    monkeypatch.setattr(passes, "_SECONDS", 0.01)
    planned = passes._generation

    def too_fast(recipe, store):
        work = planned(recipe, store)
        train = work.recipe.train.model_copy(update={"learning_rate": 0.0505})
        work.recipe = work.recipe.model_copy(update={"train": train})
        return work

    def in_this_process(folder, name, methods, *_):
        passes.main(str(folder), name, *methods)
        return {each: json.loads((folder / each / f"{name}.json").read_text()) for each in methods}

    monkeypatch.setattr(passes, "_generation", too_fast)
    monkeypatch.setattr(check, "run_pass", in_this_process)
    assert "--stand-in" in in_process("device-check", code=2).stderr
    page = tmp_path / "page.md"
    said = in_process("device-check", "metagradient", "--stand-in", "--json", "-o", page, code=1)
    [found] = json.loads(said.stdout)["methods"]
    assert found["compared"]["update_error"] == pytest.approx(0.01, rel=0.1)
    assert found["compared"]["same_bits"]
    assert 0 < found["speed"]["busy"][0] <= 1
    assert "| metagradient | FAILED |" in page.read_text()
    assert "The CPU stood in" in page.read_text()


@pytest.mark.slow
def test_a_jax_that_does_not_start_gets_a_page_with_nothing_private(tmp_path, monkeypatch):
    secret = "hunter2hunter2hunter2"
    monkeypatch.setenv("MY_API_TOKEN", secret)
    monkeypatch.setenv("UNRELATED", "our-project")
    monkeypatch.setenv("JAX_PLATFORMS", f"absent.{secret}.{socket.gethostname()}")
    in_process("device-check", "ppo", "-o", tmp_path / "page.md", code=1)
    page = (tmp_path / "page.md").read_text()
    assert "Unable to initialize backend 'absent." in page
    assert ".HOST'" in page
    for private in (secret, "our-project", f"{ROOT}/", f"{sys.prefix}/", f"{Path.home()}/"):
        assert private not in page


def test_an_unknown_method_is_refused_at_once():
    assert "Name any of: selfplay" in in_process("device-check", "pop", code=2).stderr
