"""One recurring run per line. The API cannot change one, so a change replaces it."""

from collections.abc import Sequence
from http import HTTPStatus

import yaml

from sparring.backends.argo.manifests import object_name
from sparring.backends.base import Schedule
from sparring.backends.kubeflow.client import Kubeflow, Resource
from sparring.backends.kubeflow.submit import publish
from sparring.common.errors import ServerError
from sparring.recipe.schema import Recipe
from sparring.reporting.events import warn

LABEL = "sparring/schedule"
"""Marks a ConfigMap from which the controller makes a recurring run."""

_PREFIX = "sparring-"
_FROM = " It comes from the ConfigMap "
_COMPARED = (
    "description",
    "experiment_id",
    "pipeline_version_reference",
    "runtime_config",
    "service_account",
    "trigger",
    "no_catchup",
)


def recurring_runs(kubeflow: Kubeflow, line: str | None = None) -> list[tuple[Schedule, Resource]]:
    """Sparring's in the namespace, or one line's; a line's newest comes last."""
    method = kubeflow.recurring_runs.recurring_run_service_list_recurring_runs
    resources = kubeflow.every("recurringRuns", method, **kubeflow.scope())
    ours = [item for item in resources if item["display_name"].startswith(_PREFIX)]
    ours.sort(key=lambda item: (item["display_name"], item.get("created_at", "")))
    found = [(_schedule(kubeflow, item), item) for item in ours]
    return [(each, item) for each, item in found if each.store and line in (None, each.line)]


def as_manifest(recipe: Recipe, store: str, compiled: str, cron: str) -> str:
    metadata = {
        "name": object_name(recipe.name),
        "namespace": recipe.cluster.namespace or "kubeflow",
        "labels": {"app.kubernetes.io/name": "sparring", LABEL: "true"},
    }
    data = {"cron": cron, "store": store, "pipeline.yaml": compiled}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    return yaml.dump(manifest, Dumper=_Readable, sort_keys=False, allow_unicode=True)


class _Readable(yaml.SafeDumper):
    """Keeps a text's lines, so that a change of the pipeline can be reviewed."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def definition(kubeflow: Kubeflow, schedule: Schedule) -> object:
    purpose, get = (
        f"read the schedule {schedule.id}",
        kubeflow.recurring_runs.recurring_run_service_get_recurring_run,
    )
    item = kubeflow.call(purpose, get, recurring_run_id=schedule.id)
    if not (version := item.get("pipeline_version_reference", {})).get("pipeline_version_id"):
        return item
    return kubeflow.call(
        purpose, kubeflow.pipelines.pipeline_service_get_pipeline_version, **version
    )


def create(
    kubeflow: Kubeflow,
    recipe: Recipe,
    store: str,
    compiled: str,
    cron: str,
    source: str = "",
    *,
    active: bool = True,
) -> tuple[Schedule, str]:
    line = recipe.name
    found = recurring_runs(kubeflow, line)
    before = [old for old, _ in found]
    request = publish(kubeflow, recipe, store, compiled)[0] | {
        "display_name": _PREFIX + line,
        "description": f"Continues the Sparring line {line}.{source and _FROM}{source}",
        "trigger": {"cron_schedule": {"cron": f"0 {cron}"}},  # Its first field is seconds.
        "mode": "ENABLE" if active else "DISABLE",
        "max_concurrency": "1",
        "no_catchup": True,
    }
    alike = (old for old, item in found if old.active == active and _matches(item, request))
    if same := next(alike, None):
        _retire(kubeflow, [old for old in before if old.id != same.id], keeping=None)
        return same, "unchanged"

    def find() -> Resource | None:
        known = {old.id for old in before}
        now = recurring_runs(kubeflow, line)
        return next((item for new, item in now if new.id not in known), None)

    # The new one comes first: should all else fail, a run too many stops at the store with a
    # message, whereas a line without a schedule would stop unnoticed.
    method = kubeflow.recurring_runs.recurring_run_service_create_recurring_run
    created = kubeflow.create(f"schedule {line}", method, find, recurring_run=request)
    new = _schedule(kubeflow, created)
    _retire(kubeflow, before, keeping=new)
    return new, "replaced" if before else "created"


def _schedule(kubeflow: Kubeflow, item: Resource) -> Schedule:
    cron = item.get("trigger", {}).get("cron_schedule", {}).get("cron", "")
    return Schedule(
        line=item["display_name"].removeprefix(_PREFIX),
        id=item["recurring_run_id"],
        url=kubeflow.url(f"recurringrun/details/{item['recurring_run_id']}"),
        cron=cron.removeprefix("0 ") if len(cron.split()) == 6 else cron,
        active=item.get("status") == "ENABLED",
        store=item.get("runtime_config", {}).get("parameters", {}).get("store", ""),
        source=item.get("description", "").partition(_FROM)[2],
    )


def _matches(item: Resource, request: Resource) -> bool:
    # The version holds the whole recipe, so a service account that is no longer asked for shows
    # as a new version, while the server's default account does not count as a difference.
    return all(item.get(key) == request[key] for key in _COMPARED if key in request)


def _retire(kubeflow: Kubeflow, old: Sequence[Schedule], keeping: Schedule | None) -> None:
    """Ends the old schedules. If one goes on firing, the new one is withdrawn instead."""
    for schedule in old:
        if (error := _end(kubeflow, schedule)) is None:
            continue
        # The failed calls may have been applied, and then the new schedule is the only one.
        still_active = _is_active(kubeflow, schedule)
        if still_active is False:
            continue
        if still_active and keeping and _end(kubeflow, keeping) is None:
            outcome = f"The change was undone: {schedule.line} keeps its old schedule"
            outcome += f", '{schedule.cron}'."
        else:
            outcome = (
                f"{schedule.line} may now have two active schedules; repeating this command "
                "leaves one."
            )
        raise ServerError(f"{error.problem} {outcome}", error.fix, error.status)


def _end(kubeflow: Kubeflow, schedule: Schedule) -> ServerError | None:
    """Deletes a schedule, or else pauses it. Returns the failure if neither worked."""
    try:
        delete(kubeflow, schedule)
    except ServerError as error:
        try:
            switch(kubeflow, schedule, active=False)
        except ServerError:
            return error
        warn(f"{error.problem} It was paused instead; `schedule create` removes it next time.")
    return None


def _is_active(kubeflow: Kubeflow, schedule: Schedule) -> bool | None:
    """None if the server does not tell."""
    try:
        current = recurring_runs(kubeflow, schedule.line)
    except ServerError:
        return None
    return any(other.id == schedule.id and other.active for other, _ in current)


def switch(kubeflow: Kubeflow, schedule: Schedule, *, active: bool) -> None:
    api = kubeflow.recurring_runs
    kubeflow.call(
        f"{'resume' if active else 'pause'} the schedule {schedule.id}",
        api.recurring_run_service_enable_recurring_run
        if active
        else api.recurring_run_service_disable_recurring_run,
        recurring_run_id=schedule.id,
    )


def delete(kubeflow: Kubeflow, schedule: Schedule) -> None:
    try:
        kubeflow.call(
            f"delete the schedule {schedule.id}",
            kubeflow.recurring_runs.recurring_run_service_delete_recurring_run,
            recurring_run_id=schedule.id,
            # Kubernetes would otherwise end the run that the schedule has under way.
            propagation_policy="ORPHAN",
        )
    except ServerError as error:
        if error.status != HTTPStatus.NOT_FOUND:  # An earlier try got through.
            raise
