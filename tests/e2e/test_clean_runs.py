"""Runs that succeed. With those of the other files they take in every method."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from sparring.store.store import Store
from tests.e2e.cluster import until
from tests.e2e.trial import PROGRESS
from tests.support import program, sparring, sparring_json
from tests.support.browser import QUIET

GAME = b"(;GM[1]FF[4]SZ[5]KM[7.5]RE[B+R];B[cc];W[bb];B[cb];W[bc];B[cd])"


def test_a_schedule_fires_twice_and_prunes_and_calls_the_webhook(trial, counter):
    # Champions are never pruned, so no challenger may become one.
    rejected = ["evaluate.floors=[{score: return, at_least: 1e9}]", "evaluate.stall_after=1"]
    settings = [*trial.settings(), *rejected, "retention.keep_generations=1", "cluster.pack=auto"]

    def schedule(*arguments):
        return sparring_json("schedule", *arguments, *trial.options())

    schedule("create", counter, *settings, "--cron", "* * * * *")
    try:
        until(trial.calls, "the first run's report", every=5)
        until(lambda: len(trial.workflows()) >= 2, "the second firing", every=5)
        assert [each["state"] for each in schedule("pause", trial.line)] == ["paused"]
        until(lambda: len(trial.calls()) >= 2, "the second run's report", every=5)
    finally:
        schedule("delete", trial.line)
    assert schedule("list") == []
    calls = trial.calls()
    told = [(call["event"], call["state"], call["generations"]) for call in calls]
    assert told == [("stall", "succeeded", [1]), ("stall", "succeeded", [2])]
    last = trial.ask("status")["last_run"]
    assert (last["run_id"], last["state"]) == (calls[1]["run_id"], "succeeded")
    keys = [each.key for each in Store.open(trial.store).objects.list()]
    kept = {int(key.split("/")[2]) for key in keys if key.endswith("/skill.json")}
    assert kept == {0, 2}
    sparring("verify", trial.line, "--store", trial.store)


def test_selfplay_learns_from_a_bucket_and_can_be_watched(trial):
    Store.open(trial.prefix).objects.put("games/one.sgf", GAME)
    data = f"data.sources={trial.prefix}/games"
    result = trial.succeeds(trial.submit("go-small", data, "collect.shards=2"))

    for step in ("ingest", "collect 1 of 1", "train 1 of 1", "evaluate 1 of 1", "promote 1 of 1"):
        assert step in result["shown"]
    assert (result["champion"], result["promoted"]) == (1, [1])  # From the report's log.
    lineage = json.dumps(trial.ask("lineage", f"{trial.line}@1"))
    assert "/datasets/" in lineage
    assert {"collect-0000", "collect-0001"} <= set(re.findall(r"collect-\d+", lineage))
    log = trial.cluster.log(trial.pods("train")[0])
    assert PROGRESS.search(log)
    assert not re.search("absl|orbax", log, re.IGNORECASE)
    if trial.cluster.is_kubeflow:
        look_in_the_browser(trial, result["url"])


def look_in_the_browser(trial, url):
    flags = [flag for flag in QUIET if "host-resolver" not in flag]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        page = browser.new_page(
            viewport={"width": 1500, "height": 1000}, extra_http_headers=trial.cluster.sign_in()
        )
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(url)

        def node(text):
            return page.locator(".react-flow__node").filter(has_text=re.compile(f"^{text}$"))

        # A node that is clicked before the run's metadata has loaded opens an empty panel.
        loaded = node("page").get_by_test_id("artifact-icon-live")
        loaded.wait_for()
        node("page").click()
        page.get_by_text("Visualization", exact=True).click()
        expect(page.frame_locator("iframe").locator("h1")).to_contain_text(trial.line)
        page.reload()
        loaded.wait_for()
        node("training").get_by_test_id("expand-button").click()
        node("train 1 of 1").wait_for()
        page.locator(".react-flow__controls-fitview").click()
        node("train 1 of 1").dispatch_event("click")
        page.get_by_text("Logs", exact=True).click()
        expect(page.get_by_text("loss").first).to_be_visible()
        node("checkpoint").dispatch_event("click")
        expect(page.get_by_text(f"{trial.line}@1", exact=True).first).to_be_visible()


def test_a_packed_run_that_is_killed_has_the_bits_of_one_pod_for_each_generation(trial):
    settings = ["generations=2", "cpu_devices=1", "train.steps=200", "train.log_every=20"]
    waiting = trial.submit("meta-chain", *settings, "cluster.pack=run")
    pod = trial.running("train")
    trial.await_updates(pod)
    trial.signal(pod, signal.SIGKILL)
    assert trial.succeeds(waiting)["generations"] == [1, 2]
    assert len(trial.pods("train")) == 1
    killed = trial.bits()

    trial.store += "-again"
    result = trial.succeeds(trial.submit("meta-chain", *settings, "cluster.pack=generation"))
    assert trial.bits() == killed
    assert min(result["seconds"].values()) > 0


def test_a_second_pod_compiles_nothing_and_a_volume_is_mounted(trial):
    cluster, name = trial.cluster, trial.line
    cluster.kubectl("create", "configmap", name, f"--from-literal=one.sgf={GAME.decode()}")
    try:
        mount = f"cluster.train.volumes=[{{path: /mounted, config_map: {name}}}]"
        waiting = trial.submit("meta-chain", "generations=2", "train.steps=100", mount)
        first = trial.running("train")
        read = ["exec", first["metadata"]["name"], "-c", "main", "--", "cat", "/mounted/one.sgf"]
        assert cluster.kubectl(*read).stdout == GAME.decode()
        trial.running("promote")
        objects = Store.open(trial.store).objects
        [cached] = objects.list(f"cache/{trial.line}/train")
        trial.succeeds(waiting)
    finally:
        cluster.kubectl("delete", "configmap", name)
    # A pod that had compiled anything would have stored the archive again.
    assert list(objects.list(f"cache/{trial.line}/train")) == [cached]


def test_two_hosts_go_on_when_one_is_deleted(trial):
    cluster = trial.cluster
    if cluster.kubectl("get", "jobsets", check=False).returncode:
        pytest.skip("needs JobSet")
    waiting = trial.submit("meta-chain", "train.hosts=2", "train.steps=120", "train.log_every=10")
    trial.await_updates(trial.running("train"))
    pods = cluster.get("pods", "-l", "jobset.sigs.k8s.io/jobset-name")["items"]
    workers = [pod["metadata"]["name"] for pod in pods if trial.line in pod["metadata"]["name"]]
    assert len(workers) == 2
    cluster.kubectl("delete", "pod", "--wait=false", workers[1])
    trial.succeeds(waiting)
    assert len(trial.pods("train")) == 1
    assert trial.resumed_at() > 0
    assert trial.line not in cluster.kubectl("get", "jobsets").stdout


@pytest.mark.changes("the namespace's Pod Security label")
def test_a_namespace_that_enforces_restricted_admits_every_pod(trial, counter):
    cluster, label = trial.cluster, "pod-security.kubernetes.io/enforce"
    namespace = cluster.get("serviceaccount", "default")["metadata"]["namespace"]
    before = cluster.get("namespace", namespace)["metadata"]["labels"].get(label)
    cluster.kubectl("label", "--overwrite", "namespace", namespace, f"{label}=restricted")
    try:
        plain = cluster.kubectl("run", "plain", "--image=none:1", "--dry-run=server", check=False)
        assert 'violates PodSecurity "restricted' in plain.stderr
        trial.succeeds(trial.submit(counter))
    finally:
        restored = f"{label}={before}" if before else f"{label}-"
        cluster.kubectl("label", "--overwrite", "namespace", namespace, restored)


def test_doctor_finds_nothing_wrong(trial):
    report = sparring_json("doctor", "go-small", *trial.options())
    assert report["ok"]
    # An image may go by its tag.
    assert {each["check"] for each in report["findings"] if each["status"] != "ok"} <= {"image"}
