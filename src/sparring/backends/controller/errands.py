"""What the controller does in a run's store and with its webhook.

Each errand is a process of its own, which has that run's credentials alone and can be timed out.
"""

import base64
import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sparring.backends.outline import ClusterRun, Outline
from sparring.common.errors import ServerError, SparringError
from sparring.common.redaction import protect, redact
from sparring.common.version import release
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.stages.report import finish, reported
from sparring.reporting.webhook import notify
from sparring.store import leases
from sparring.store.line import Line
from sparring.store.outcomes import Failure
from sparring.store.store import Store

if TYPE_CHECKING:
    from sparring.common.kube import Kubernetes

SECONDS = 300

# A variable that names a file means one in the step's pod.
_OF_THE_STORE = re.compile(
    r"AWS_\w+(?<!_FILE)(?<!_BUNDLE)|STORAGE_EMULATOR_HOST|GOOGLE_CLOUD_PROJECT|(?i:(https?|no)_proxy)"
)

log = logging.getLogger(__name__)


def close(kubernetes: "Kubernetes", run: ClusterRun, seen: OrchestratorReport) -> None:
    """Records and announces a run's end, as its report step would have."""
    fields = asdict(seen) | {"failures": [each.model_dump() for each in seen.failures]}
    if not _do(kubernetes, run.recipe, store=run.store, run_id=run.id, seen=fields):
        cause = "; ".join(map(str, seen.failures)) or "report: the store did not answer."
        alert(kubernetes, run.recipe, {"run_id": run.id, "state": "failed", "cause": cause})


def renew(kubernetes: "Kubernetes", run: ClusterRun, step: str) -> None:
    """Lets `sparring status` see a run that waits for a pod, and why."""
    _do(kubernetes, run.recipe, store=run.store, run_id=run.id, step=step)


def alert(kubernetes: "Kubernetes", recipe: Outline, news: dict[str, Any]) -> None:
    _do(kubernetes, recipe, news={"line": recipe.name} | news)


def _do(kubernetes: "Kubernetes", recipe: Outline, **errand: Any) -> bool:
    """Whether the errand has had its say. One that fails for a known cause has told the webhook."""
    packed = {"release": release(), "recipe": recipe.to_json()}
    order = json.dumps(errand | {"packed": packed, "variables": _variables(kubernetes, recipe)})
    command = [sys.executable, "-P", "-m", __name__]
    try:
        return not subprocess.run(command, input=order.encode(), timeout=SECONDS).returncode
    except subprocess.TimeoutExpired:
        log.warning("An errand for %s was ended after %s s.", recipe.name, SECONDS)
        return False


def _variables(kubernetes: "Kubernetes", recipe: Outline) -> dict[str, str]:
    """Those of the run's steps that lead to the store and the webhook."""
    of_webhook = [recipe.notify.url_env, *recipe.notify.headers_env.values()]

    def needed(name: str) -> bool:
        return name in of_webhook or bool(_OF_THE_STORE.fullmatch(name))

    variables = {name: value for name, value in recipe.cluster.env.items() if needed(name)}
    for name in filter(needed, recipe.cluster.secrets):
        secret = recipe.cluster.secrets[name]
        try:
            found = kubernetes.find(kubernetes.core.read_namespaced_secret, name=secret.name) or {}
        except ServerError as error:
            if error.transient:
                raise
            log.warning("%s must come from the controller's own environment. %s", name, error)
            continue
        if value := found.get("data", {}).get(secret.key):
            variables[name] = base64.b64decode(value).decode(errors="replace")
    return variables


def _perform(order: dict[str, Any]) -> None:
    recipe = Outline.of(order["packed"])
    protect(recipe.to_json())
    if "news" in order:
        notify(recipe.notify, "failure", order["news"])
        return
    try:
        line, run_id = Line(Store.open(order["store"]), recipe.name), order["run_id"]
    except SparringError as error:
        sys.exit(redact(str(error)))  # The webhook has not been told, so the errand must fail.
    if seen := order.get("seen"):
        failures = [Failure(**each) for each in seen.pop("failures")]
        # A page may replay the user's environment, whose code must not run under this account.
        finish(line, recipe, run_id, OrchestratorReport(failures, **seen), in_a_run=False)
    elif lease := leases.find_lease(line, run_id):
        if not lease.failed:
            leases.renew(line, run_id, redact(order["step"]))
    elif run_id not in reported(line):
        leases.renew(line, run_id, redact(order["step"]))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    os.environ.update(given["variables"])
    try:
        _perform(given)
    except SparringError as error:
        print(redact(str(error)), file=sys.stderr)
