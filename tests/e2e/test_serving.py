"""The Deployment and Service of k8s/serving."""

import json
import shutil
import time

import yaml

from tests.e2e.cluster import PATIENCE, until
from tests.support import ROOT, sparring

ASK = """
import sys, requests
seen = {"name": "observation", "datatype": "FP32", "shape": [1, 4], "data": [0, 0.2, 0, -0.1]}
print(requests.post(sys.argv[1], json={"inputs": [seen]}).text)
"""


def test_a_pod_serves_the_champion_and_follows_a_rollback(trial, cluster, tmp_path):
    settings = [f"name={trial.line}".removesuffix("-smoke"), "evaluate.gate.kind=always"]
    sparring("run", "memory-cartpole", "--smoke", *settings, "--store", trial.store)
    folder = shutil.copytree(ROOT / "k8s/serving", tmp_path / "serving")
    own = yaml.safe_load((folder / "kustomization.yaml").read_text())
    values = cluster.settings.env | {"LINE": trial.line, "SPARRING_STORE": trial.store}
    own["configMapGenerator"][0]["literals"] = [f"{k}={v}" for k, v in values.items()]
    own["images"] = [{"name": "sparring", "newName": cluster.settings.placement("report").image}]
    own["labels"][0]["pairs"]["app.kubernetes.io/instance"] = trial.line
    del own["namespace"]
    (folder / "kustomization.yaml").write_text(json.dumps(own | {"nameSuffix": f"-{trial.line}"}))
    name = f"sparring-serve-{trial.line}"

    def generation():
        url = f"http://{name}:8000/v2/models/{trial.line}/infer"
        asked = cluster.kubectl(
            "exec", f"deploy/{name}", "--", "python", "-c", ASK, url, check=False
        )
        return asked.stdout and json.loads(asked.stdout)["model_version"]

    cluster.kubectl("apply", "-k", folder)
    try:
        cluster.kubectl("rollout", "status", f"deploy/{name}", f"--timeout={PATIENCE}s")
        assert until(generation, "the Service") == "1"
        trial.ask("rollback", trial.line, "--to=0")
        began = time.monotonic()
        until(lambda: generation() == "0", "the champion before", every=0.2)
        print(f"The rollback showed after {time.monotonic() - began:.1f} s.")
    finally:
        cluster.kubectl("delete", "-k", folder)
