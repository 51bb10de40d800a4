"""The chart's server and monitor."""

import json
import time

import yaml

from tests.e2e.cluster import PATIENCE, until
from tests.support import sparring
from tests.support.kube import CHART, helm

ASK = """
import sys, requests
seen = {"name": "observation", "datatype": "FP32", "shape": [1, 4], "data": [0, 0.2, 0, -0.1]}
print(requests.post(sys.argv[1], json={"inputs": [seen]}).text)
"""


def test_a_pod_serves_the_champion_and_follows_a_rollback(trial, cluster, tmp_path):
    settings = [f"name={trial.line}".removesuffix("-smoke"), "evaluate.gate.kind=always"]
    sparring("run", "memory-cartpole", "--smoke", *settings, "--store", trial.store)
    name = f"sparring-serve-{trial.line}"
    # The release's own values with one server more. Cases run side by side, so it is not upgraded.
    release = cluster.get("configmap", "sparring-profile")["metadata"]
    where = [release["labels"]["app.kubernetes.io/instance"], f"--namespace={release['namespace']}"]
    values = json.loads(helm("get", "values", *where, "--output=json").stdout)
    values |= {"servers": {trial.line: {}}, "rewards": {"existingSecret": name}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    options = ["--values", tmp_path / "values.json", "--show-only=templates/servers.yaml"]
    objects = list(yaml.safe_load_all(helm("template", *where, CHART, *options).stdout))
    for each in (each for each in objects if each and each["kind"] == "Deployment"):
        (container,) = each["spec"]["template"]["spec"]["containers"]
        container["command"].append(f"--store={trial.store}")
    secret = {"metadata": {"name": name}, "stringData": {"token": trial.line}}
    objects.append({"apiVersion": "v1", "kind": "Secret"} | secret)
    (manifest := tmp_path / "servers.yaml").write_text(yaml.safe_dump_all(filter(None, objects)))

    def generation():
        url = f"http://{name}:8000/v2/models/{trial.line}/infer"
        asked = cluster.kubectl(
            "exec", f"deploy/{name}", "--", "python", "-c", ASK, url, check=False
        )
        return asked.stdout and json.loads(asked.stdout)["model_version"]

    cluster.kubectl("apply", "-f", manifest)
    try:
        cluster.kubectl("rollout", "status", f"deploy/{name}", f"--timeout={PATIENCE}s")
        monitor = f"deploy/sparring-monitor-{trial.line}"
        until(lambda: "no log" in cluster.kubectl("logs", monitor, check=False).stdout, monitor)
        assert until(generation, "the Service") == "1"
        trial.ask("rollback", trial.line, "--to=0")
        began = time.monotonic()
        until(lambda: generation() == "0", "the champion before", every=0.2)
        print(f"The rollback showed after {time.monotonic() - began:.1f} s.")
    finally:
        cluster.kubectl("delete", "-f", manifest)
