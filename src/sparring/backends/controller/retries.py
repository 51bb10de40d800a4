"""Retries for Kubeflow's runs, which a pipeline cannot ask for up to Kubeflow Pipelines 2.17.

Argo reads a Workflow's spec anew at each look, so a patch holds for every pod from then on.
"""

import json

import yaml

from sparring.backends.workflow import PID_FILE, WORTH_RETRYING
from sparring.common.kube import Object
from sparring.runtime.supervisor import GRACE_SECONDS

# Argo merges this into every template. A DAG ends without a message, and KFP cannot run one twice.
_STRATEGY = {"retryPolicy": "Always", "expression": f'lastRetry.message != "" && {WORTH_RETRYING}'}
# KFP's launcher dies of SIGTERM at once, and the container with it. This lets the step save first.
_SAVE = (
    f"file={PID_FILE}; [ -s $file ] || exit 0; pid=$(cat $file); kill -TERM $pid; "
    "while [ -e $file ] && kill -0 $pid; do sleep 1; done"
)


def retry_settings(spec: Object) -> Object:
    """The fields of a Workflow's spec that change. What the cluster's defaults put there stays."""
    defaults = spec.get("templateDefaults", {})
    strategy = {"limit": "2"} | defaults.get("retryStrategy", {}) | _STRATEGY
    pod = yaml.safe_load(spec.get("podSpecPatch", "")) or {}
    containers = {each["name"]: each for each in pod.get("containers", [])}
    main = containers.setdefault("main", {"name": "main"})
    main.setdefault("lifecycle", {})["preStop"] = {"exec": {"command": ["sh", "-c", _SAVE]}}
    pod.setdefault("terminationGracePeriodSeconds", GRACE_SECONDS + 30)
    return {
        "templateDefaults": defaults | {"retryStrategy": strategy},
        "podSpecPatch": json.dumps(pod | {"containers": list(containers.values())}, sort_keys=True),
    }
