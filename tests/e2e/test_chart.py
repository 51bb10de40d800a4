"""What the Helm chart promises: after it, one command gives a nightly line."""

import json

from tests.e2e.cluster import until
from tests.support import sparring, sparring_json


def test_a_schedule_needs_only_the_namespace(trial, cluster):
    installed = cluster.get("configmap", "sparring-profile")
    where = ["--namespace", installed["metadata"]["namespace"], "--store", trial.store]
    if cluster.is_kubeflow and "service" not in installed["data"]:
        where += ["--host", cluster.settings.host]
    recipe = ["meta-chain", *trial.settings(), "cluster.pack=auto"]
    sparring("schedule", "create", *recipe, "--cron", "* * * * *", *where)
    try:

        def has_trained():
            (found,) = sparring_json("schedule", "list", *where)
            last = found["last_run"] or {}
            assert last.get("state") != "failed", json.dumps(found)
            return last.get("state") == "succeeded"

        until(has_trained, "the first firing", every=15)
    finally:
        sparring("schedule", "delete", trial.line, *where)
        sparring("cancel", trial.line, *where)
