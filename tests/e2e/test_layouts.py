"""The default layout, in which steps share pods."""

import re
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from sparring.backends.advice import count_pods
from sparring.recipe.loading import load_recipe
from tests.e2e.cluster import WORKFLOW
from tests.support import program
from tests.support.browser import QUIET

AUTO = "cluster.pack=auto"


def test_a_run_has_the_pods_that_check_predicts_and_the_bits_of_one_for_each_step(trial):
    settings = ["generations=2", "cpu_devices=1", "train.steps=20"]
    trial.succeeds(trial.submit("meta-chain", *settings, AUTO))
    [workflow] = trial.workflows()
    pods = trial.cluster.get("pods", "-l", f"{WORKFLOW}={workflow['metadata']['name']}")["items"]
    backend = f"cluster.backend={trial.cluster.settings.backend}"
    recipe = load_recipe("meta-chain", [*settings, backend], profile=trial.cluster.profile)
    assert len(pods) == count_pods(recipe)[0]
    packed = trial.bits()

    trial.store += "-again"
    trial.succeeds(trial.submit("meta-chain", *settings))
    assert trial.bits() == packed


def test_a_crash_is_retried_in_the_pod_and_an_eviction_by_a_new_pod(trial):
    settings = ["generations=2", "train.steps=600", "train.log_every=50", AUTO]
    waiting = trial.submit("meta-chain", *settings)
    pod = trial.running("train")
    trial.await_updates(pod)
    trial.signal(pod, signal.SIGKILL)
    trial.during(lambda: "Trying again" in trial.cluster.log(pod), "the retry")
    trial.cluster.evict(pod)
    assert trial.succeeds(waiting)["generations"] == [1, 2]
    [second] = trial.pods("train")  # An eviction deletes its pod.
    assert second["metadata"]["name"] != pod["metadata"]["name"]


def test_a_time_out_names_its_step_and_key(trial, counter):
    endless = "params.score=import time; time.sleep(3600)"
    waiting = trial.submit(counter, endless, "cluster.evaluate.timeout_seconds=15", AUTO)
    trial.fails(waiting, "evaluate 1 of 1", "cluster.evaluate.timeout_seconds")
    assert len(trial.pods("train")) == 1


@pytest.mark.parametrize("pack", ["auto", "stage", "generation", "run"])
def test_a_hundred_generations_are_accepted_and_begin(trial, pack):
    waiting = trial.submit("go-small", "generations=100", f"cluster.pack={pack}")
    trial.terminate(trial.running("train"))
    assert waiting.end(1)["state"] == "cancelled"


def test_shards_collect_the_next_generation_while_this_one_trains(trial):
    settings = ["generations=2", "collect.shards=2", "collect.lag=1", AUTO]
    assert trial.succeeds(trial.submit("go-small", *settings))["generations"] == [1, 2]
    assert (len(trial.pods("collect")), len(trial.pods("train"))) == (4, 2)
    assert trial.ask("lineage", f"{trial.line}@2")["checkpoints"][0]["collector"].endswith(
        "0/train"
    )


@pytest.mark.kubeflow
def test_the_graph_can_be_read_and_clicks_lead_from_the_champion_to_its_parents_run(trial, counter):
    earlier = trial.succeeds(trial.submit(counter, "generations=4", AUTO))
    tonight = trial.succeeds(trial.submit(counter, AUTO))
    flags = [flag for flag in QUIET if "host-resolver" not in flag]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        context = browser.new_context(
            viewport={"width": 1920, "height": 1080}, extra_http_headers=trial.cluster.sign_in()
        )
        context.set_default_timeout(120_000)
        page = context.new_page()
        expect.set_options(timeout=120_000)

        def node(text):
            return page.locator(".react-flow__node").filter(has_text=re.compile(f"^{text}$"))

        page.goto(tonight["url"])
        # A node that is clicked before the run's metadata has loaded opens an empty panel.
        loaded = node("summary").get_by_test_id("artifact-icon-live")
        loaded.wait_for()
        node("summary").click()
        page.get_by_text("Visualization", exact=True).click()
        expect(page.get_by_role("row").filter(has_text="champion,")).to_contain_text("@5")
        with page.expect_popup() as opened:
            page.get_by_role("row").filter(has_text="its parent").get_by_role("link").click()
        page = opened.value
        expect(page).to_have_url(re.compile(earlier["run_id"]))

        node("training").get_by_test_id("expand-button").click()
        node("generations 1 to 4 of 4").wait_for()
        page.locator(".react-flow__controls-fitview").click()
        for each in page.locator(".react-flow__node").all():
            expect(each).to_be_in_viewport()
        assert node("generation_4").bounding_box()["height"] > 30, "too small to read"
        node("generation_4").get_by_test_id("artifact-icon-live").wait_for()
        node("generation_4").click()
        expect(page.get_by_text(f"{trial.line}@4", exact=True).first).to_be_visible()
