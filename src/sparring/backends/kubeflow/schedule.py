"""One recurring run per line. The API cannot change one, so a change replaces it."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from sparring.backends.kubeflow.client import ClusterError, Kubeflow, Resource
from sparring.backends.kubeflow.cron import to_crontab
from sparring.backends.kubeflow.submit import Package, publish
from sparring.errors import InputError
from sparring.recipe.loading.validation import suggest
from sparring.reporting.events import warn

_PREFIX = "sparring-"
_COMPARED = (
    "experiment_id",
    "pipeline_version_reference",
    "runtime_config",
    "service_account",
    "trigger",
    "no_catchup",
)


@dataclass(frozen=True)
class Schedule:
    resource: Resource

    @property
    def id(self) -> str:
        return self.resource["recurring_run_id"]

    @property
    def line(self) -> str:
        return self.resource["display_name"].removeprefix(_PREFIX)

    @property
    def store(self) -> str | None:
        return self.resource.get("runtime_config", {}).get("parameters", {}).get("store")

    @property
    def cron(self) -> str:
        """In Kubeflow's six fields."""
        return self.resource.get("trigger", {}).get("cron_schedule", {}).get("cron", "")

    @property
    def active(self) -> bool:
        return self.resource.get("status") == "ENABLED"

    def uses(self, store: str | None) -> bool:
        """None stands for any store."""
        return store is None or str(self.store).rstrip("/") == store.rstrip("/")


def schedules(kubeflow: Kubeflow, line: str | None = None) -> list[Schedule]:
    """Sparring's recurring runs in the namespace, or one line's; a line's newest comes last."""
    method = kubeflow.api.recurring_runs.recurring_run_service_list_recurring_runs
    resources = kubeflow.every("recurringRuns", method, **kubeflow.scope())
    ours = (Schedule(item) for item in resources if item["display_name"].startswith(_PREFIX))
    return sorted(
        (schedule for schedule in ours if schedule.store and line in (None, schedule.line)),
        key=lambda schedule: (schedule.line, schedule.resource.get("created_at", "")),
    )


def create(kubeflow: Kubeflow, package: Package, cron: str) -> tuple[Schedule, str]:
    """Leaves the line one active schedule, and says if it was created, replaced or unchanged."""
    line = package.recipe.name
    before = schedules(kubeflow, line)
    for schedule in before:
        if not schedule.uses(package.store):
            raise InputError(
                f"A line called {line} is already scheduled with the store {schedule.store}. Give "
                f"this one another name, or run `sparring schedule delete {line}` first."
            )
    request = publish(kubeflow, package) | {
        "display_name": _PREFIX + line,
        "description": f"Continues the Sparring line {line}.",
        "trigger": {"cron_schedule": {"cron": cron}},
        "mode": "ENABLE",
        "max_concurrency": "1",
        "no_catchup": True,
    }
    if same := next((old for old in before if old.active and _matches(old, request)), None):
        _retire(kubeflow, [old for old in before if old.id != same.id], keeping=None)
        return same, "unchanged"

    def find() -> Resource | None:
        known = {old.id for old in before}
        return next(
            (new.resource for new in schedules(kubeflow, line) if new.id not in known), None
        )

    # The new one comes first: should all else fail, a run too many stops at the store with a
    # message, whereas a line without a schedule would stop unnoticed.
    method = kubeflow.api.recurring_runs.recurring_run_service_create_recurring_run
    new = Schedule(kubeflow.create(f"schedule {line}", method, find, recurring_run=request))
    _retire(kubeflow, before, keeping=new)
    return new, "replaced" if before else "created"


def pause(kubeflow: Kubeflow, line: str, store: str | None = None) -> list[Schedule]:
    for schedule in _of_line(kubeflow, line, store):
        _switch(kubeflow, schedule, active=False)
    return schedules(kubeflow, line)


def resume(kubeflow: Kubeflow, line: str, store: str | None = None) -> list[Schedule]:
    """Leaves paused whatever an interrupted replacement has left behind."""
    found = _of_line(kubeflow, line, store)
    if not any(schedule.active for schedule in found):
        _switch(kubeflow, found[-1], active=True)
    return schedules(kubeflow, line)


def delete(kubeflow: Kubeflow, line: str, store: str | None = None) -> list[Schedule]:
    found = _of_line(kubeflow, line, store)
    for schedule in found:
        _delete(kubeflow, schedule)
    return found


def _of_line(kubeflow: Kubeflow, line: str, store: str | None) -> list[Schedule]:
    known = [schedule for schedule in schedules(kubeflow) if schedule.uses(store)]
    if found := [schedule for schedule in known if schedule.line == line]:
        return found
    hint = suggest(line, [schedule.line for schedule in known], "scheduled lines")
    where = f" in {store}" if store else ""
    raise InputError(f"{kubeflow.host} has no schedule for the line '{line}'{where}. {hint}")


def _matches(schedule: Schedule, request: Resource) -> bool:
    # The version holds the whole recipe, so a service account that is no longer asked for shows
    # as a new version, while the server's default account does not count as a difference.
    return all(schedule.resource.get(key) == request[key] for key in _COMPARED if key in request)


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
            outcome += f", '{to_crontab(schedule.cron)}'."
        else:
            outcome = (
                f"{schedule.line} may now have two active schedules; repeating this command "
                "leaves one."
            )
        raise ClusterError(f"{error.problem} {outcome}", error.fix, error.status)


def _end(kubeflow: Kubeflow, schedule: Schedule) -> ClusterError | None:
    """Deletes a schedule, or else pauses it. Returns the failure if neither worked."""
    try:
        _delete(kubeflow, schedule)
    except ClusterError as error:
        try:
            _switch(kubeflow, schedule, active=False)
        except ClusterError:
            return error
        warn(f"{error.problem} It was paused instead; `schedule create` removes it next time.")
    return None


def _is_active(kubeflow: Kubeflow, schedule: Schedule) -> bool | None:
    """None if the server does not tell."""
    try:
        current = schedules(kubeflow, schedule.line)
    except ClusterError:
        return None
    return any(other.id == schedule.id and other.active for other in current)


def _switch(kubeflow: Kubeflow, schedule: Schedule, *, active: bool) -> None:
    api = kubeflow.api.recurring_runs
    kubeflow.call(
        f"{'resume' if active else 'pause'} the schedule {schedule.id}",
        api.recurring_run_service_enable_recurring_run
        if active
        else api.recurring_run_service_disable_recurring_run,
        recurring_run_id=schedule.id,
    )


def _delete(kubeflow: Kubeflow, schedule: Schedule) -> None:
    try:
        kubeflow.call(
            f"delete the schedule {schedule.id}",
            kubeflow.api.recurring_runs.recurring_run_service_delete_recurring_run,
            recurring_run_id=schedule.id,
            # Kubernetes would otherwise end the run that the schedule has under way.
            propagation_policy="ORPHAN",
        )
    except ClusterError as error:
        if error.status != HTTPStatus.NOT_FOUND:  # An earlier try got through.
            raise
