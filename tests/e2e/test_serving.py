"""The chart's server and monitor."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import yaml

from tests.e2e.cluster import PATIENCE, until
from tests.support import sparring
from tests.support.kube import CHART, free_port, helm

ASK = """
import sys, requests
seen = {"name": "observation", "datatype": "FP32", "shape": [1, 4], "data": [0, 0.2, 0, -0.1]}
print(requests.post(sys.argv[1], json={"inputs": [seen]}).text)
"""


@pytest.fixture
def server(trial, cluster, receiver, tmp_path):
    """The name of the line's Service. The line's name is also the token for rewards."""
    name = f"sparring-serve-{trial.line}"
    # The release's own values with one server more. Cases run side by side, so it is not upgraded.
    release = cluster.get("configmap", "sparring-profile")["metadata"]
    where = [release["labels"]["app.kubernetes.io/instance"], f"--namespace={release['namespace']}"]
    values = json.loads(helm("get", "values", *where, "--output=json").stdout)
    values |= {"servers": {trial.line: {}}, "rewards": {"existingSecret": name}}
    values.setdefault("cluster", {}).setdefault("env", {})["E2E_WEBHOOK"] = receiver.url
    (tmp_path / "values.json").write_text(json.dumps(values))
    options = ["--values", tmp_path / "values.json", "--show-only=templates/servers.yaml"]
    objects = list(yaml.safe_load_all(helm("template", *where, CHART, *options).stdout))
    for each in (each for each in objects if each and each["kind"] == "Deployment"):
        (container,) = each["spec"]["template"]["spec"]["containers"]
        container["command"].append(f"--store={trial.store}")
    secret = {"metadata": {"name": name}, "stringData": {"token": trial.line}}
    objects.append({"apiVersion": "v1", "kind": "Secret"} | secret)
    (manifest := tmp_path / "servers.yaml").write_text(yaml.safe_dump_all(filter(None, objects)))
    cluster.kubectl("apply", "-f", manifest)
    yield name
    cluster.kubectl("delete", "--cascade=foreground", "-f", manifest)


def test_a_pod_serves_the_champion_and_follows_a_rollback(trial, cluster, server):
    settings = [f"name={trial.line}".removesuffix("-smoke"), "evaluate.gate.kind=always"]
    sparring("run", "memory-cartpole", "--smoke", *settings, "--store", trial.store)

    def generation():
        url = f"http://{server}:8000/v2/models/{trial.line}/infer"
        asked = cluster.kubectl(
            "exec", f"deploy/{server}", "--", "python", "-c", ASK, url, check=False
        )
        return asked.stdout and json.loads(asked.stdout)["model_version"]

    cluster.kubectl("rollout", "status", f"deploy/{server}", f"--timeout={PATIENCE}s")
    monitor = f"deploy/sparring-monitor-{trial.line}"
    until(lambda: "no log" in cluster.kubectl("logs", monitor, check=False).stdout, monitor)
    assert until(generation, "the Service") == "1"
    trial.ask("rollback", trial.line, "--to=0")
    began = time.monotonic()
    until(lambda: generation() == "0", "the champion before", every=0.2)
    print(f"The rollback showed after {time.monotonic() - began:.1f} s.")


def test_a_served_rule_is_replaced_by_a_better_policy_with_no_further_command(
    trial, cluster, server, tmp_path
):
    """docs/production-tutorial.md, on a cluster."""
    sparring("init", tmp_path / "offers", "--template", "production")
    recipe = [tmp_path / "offers/recipe.yaml", f"name={trial.line}", *trial.announced()]
    port, sales = free_port(), tmp_path / "sales"
    shop = [sys.executable, tmp_path / "offers/shop.py", "--pause=1"]
    shop.append(f"http://127.0.0.1:{port}/v2/models/{trial.line}")
    with ExitStack() as stack:

        def start(command, **options):
            stack.callback(stack.enter_context(subprocess.Popen(command, **options)).kill)

        sparring("schedule", "create", *recipe, "--cron", "* * * * *", *trial.options())
        stack.callback(sparring, "schedule", "delete", trial.line, *trial.options())
        cluster.kubectl("rollout", "status", f"deploy/{server}", f"--timeout={PATIENCE}s")
        forward = [*cluster.command, "port-forward", f"service/{server}", f"{port}:8000"]
        start(forward, stdout=subprocess.DEVNULL)
        token = os.environ | {"SPARRING_REWARDS_TOKEN": trial.line}
        start(shop, env=token, stdout=stack.enter_context(sales.open("w")))

        def successor():
            assert not [call for call in trial.calls() if call["event"] == "failure"]
            return re.search(r"with generation (?!0)(\d+): (\d+)% of 1000", sales.read_text())

        champion, bought = map(int, until(successor, "a new champion", every=10).groups())
    print(sales.read_text())
    ruled = int(re.search(r"with generation 0: (\d+)% of 1000", sales.read_text())[1])
    assert bought > ruled + 10
    trials = trial.ask("monitor", trial.line, "--once")["canaries"]
    assert (champion, "promoted") in [(each["generation"], each["state"]) for each in trials]
    assert champion in [call["champion"] for call in trial.calls() if call["event"] == "promotion"]
