"""Working with a cluster: submit, schedule, doctor."""

import sys
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import (
    JsonOption,
    LineArgument,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    StoreOption,
    emit,
)
from sparring.errors import SparringError

if TYPE_CHECKING:
    from rich.console import Console

    from sparring.backends.kubeflow.client import Kubeflow
    from sparring.backends.kubeflow.schedule import Schedule
    from sparring.backends.kubeflow.submit import Package
    from sparring.recipe.cluster import Cluster

commands = typer.Typer()
schedule = typer.Typer(help="Recurring runs on Kubeflow, one per line.", no_args_is_help=True)
commands.add_typer(schedule, name="schedule")

HostOption = Annotated[
    str | None,
    typer.Option(
        "--host",
        metavar="URL",
        help="Kubeflow Pipelines. Default: $SPARRING_KFP_HOST, or cluster.host.",
    ),
]
NamespaceOption = Annotated[
    str | None,
    typer.Option("--namespace", metavar="NAME", help="In place of cluster.namespace."),
]


@commands.command()
def submit(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the run; exit 1 unless it succeeds.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start one run of a recipe on Kubeflow."""
    from sparring.backends.kubeflow import submit as runs

    kubeflow, package = _prepare(recipe, overrides, host, namespace, profile, store)
    submission = runs.submit(kubeflow, package)
    started = f"Started '{submission.name}' from {submission.version}:\n{submission.url}"
    if not wait:
        emit(as_json, asdict(submission), lambda console: console.print(started, soft_wrap=True))
        return
    _note(started)
    try:
        run = runs.follow(kubeflow, submission.run_id, _note)
    except KeyboardInterrupt:
        _note(f"The run goes on: {submission.url}")
        raise typer.Exit(130) from None
    state, failed = run["state"].lower(), runs.failed_steps(run)
    result = asdict(submission) | {"state": state, "failed_steps": failed}
    emit(as_json, result, lambda console: console.print(f"The run has ended: {state}."))
    if state != "succeeded":
        where = f" in {', '.join(failed)}" if failed else ""
        raise SparringError(
            f"The run ended as {state}{where}. Its logs are at {submission.url}; the next run "
            "continues from what it stored."
        )


@schedule.command()
def create(
    recipe: RecipeArgument,
    cron: Annotated[
        str,
        typer.Option("--cron", metavar="CRON", help="As in crontab, in UTC: '0 2 * * *', @daily."),
    ],
    overrides: OverridesArgument = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a recipe on a schedule, in place of its line's present one."""
    from sparring.backends.kubeflow.cron import to_kubeflow

    expression = to_kubeflow(cron)
    from sparring.backends.kubeflow import schedule as recurring

    kubeflow, package = _prepare(recipe, overrides, host, namespace, profile, store)
    created, outcome = recurring.create(kubeflow, package, expression)
    row = _row(kubeflow, created) | {"outcome": outcome}

    def show(console: "Console") -> None:
        console.print(f"Schedule of {row['line']} {outcome}: {row['cron']}")
        console.print(row["url"], soft_wrap=True)
        console.print("Next runs, if the cluster's scheduler keeps its default time zone:")
        for time in row["next"]:
            console.print(f"  {_readable(time)}")

    emit(as_json, row, show)


@schedule.command("list")
def list_schedules(
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the schedules; with --store, only that store's."""
    from sparring.backends.kubeflow.schedule import schedules

    kubeflow = _connect(host, namespace, profile)
    _show(kubeflow, [found for found in schedules(kubeflow) if found.uses(store)], as_json)


@schedule.command()
def pause(
    line: LineArgument,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start no more runs of a line until it is resumed."""
    from sparring.backends.kubeflow import schedule as recurring

    kubeflow = _connect(host, namespace, profile)
    _show(kubeflow, recurring.pause(kubeflow, line, store), as_json)


@schedule.command()
def resume(
    line: LineArgument,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a paused schedule fire again."""
    from sparring.backends.kubeflow import schedule as recurring

    kubeflow = _connect(host, namespace, profile)
    _show(kubeflow, recurring.resume(kubeflow, line, store), as_json)


@schedule.command()
def delete(
    line: LineArgument,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a line's schedule. The line itself stays."""
    from sparring.backends.kubeflow import schedule as recurring

    deleted = recurring.delete(_connect(host, namespace, profile), line, store)
    result = {"line": line, "deleted": [gone.id for gone in deleted]}
    emit(as_json, result, lambda console: console.print(f"Deleted the schedule of {line}."))


@commands.command()
def doctor(
    recipe: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="Also check this recipe and its data.")
    ] = None,
    overrides: OverridesArgument = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the store, the cluster and the image settings; exit 1 if a check fails."""
    from sparring.backends.doctor import examine
    from sparring.recipe.loading import load_recipe
    from sparring.store.store import choose_store

    loaded = load_recipe(recipe, _with(overrides, namespace), profile=profile) if recipe else None
    cluster = loaded.cluster if loaded else _cluster(namespace, profile)
    uri = choose_store(store, loaded.store if loaded else None)
    findings = list(examine(loaded, cluster, uri, host))
    healthy = all(finding.status != "failed" for finding in findings)

    def show(console: "Console") -> None:
        from rich.table import Table
        from rich.text import Text

        colours = {"ok": "green", "warning": "yellow", "failed": "red"}
        table = Table.grid(padding=(0, 2))
        for _ in range(3):
            table.add_column(overflow="fold")
        for finding in findings:
            text = finding.detail + (f"\nFix: {finding.fix}" if finding.fix else "")
            table.add_row(Text(finding.status, colours[finding.status]), finding.check, Text(text))
        console.print(table)

    emit(as_json, {"ok": healthy, "findings": [asdict(finding) for finding in findings]}, show)
    if not healthy:
        raise typer.Exit(1)


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _with(overrides: list[str] | None, namespace: str | None) -> list[str]:
    return [*(overrides or []), *([f"cluster.namespace={namespace}"] if namespace else [])]


def _prepare(
    source: str,
    overrides: list[str] | None,
    host: str | None,
    namespace: str | None,
    profile: str | None,
    store: str | None,
) -> tuple["Kubeflow", "Package"]:
    """Everything that can be refused here is refused before the server is contacted."""
    from sparring.backends.kubeflow.client import Kubeflow, choose_host
    from sparring.backends.kubeflow.submit import Package
    from sparring.recipe.loading import load_recipe
    from sparring.store.store import choose_store

    recipe = load_recipe(source, _with(overrides, namespace), profile=profile)
    address = choose_host(host, recipe.cluster)
    package = Package.of(recipe, choose_store(store, recipe.store))
    return Kubeflow(address, recipe.cluster), package


def _cluster(namespace: str | None, profile: str | None) -> "Cluster":
    """The cluster settings of a command that takes no recipe."""
    from sparring.recipe.loading.files import with_profile
    from sparring.recipe.loading.nodes import Node, Origin
    from sparring.recipe.loading.validation import validate
    from sparring.recipe.schema import Recipe

    given = {"namespace": namespace} if namespace else {}
    blank = Node.of({"name": "none", "method": "none", "cluster": given}, Origin("--namespace"))
    return validate(Recipe, with_profile(blank, profile), profile or "--namespace").cluster


def _connect(host: str | None, namespace: str | None, profile: str | None) -> "Kubeflow":
    from sparring.backends.kubeflow.client import Kubeflow, choose_host

    cluster = _cluster(namespace, profile)
    return Kubeflow(choose_host(host, cluster), cluster)


def _row(kubeflow: "Kubeflow", found: "Schedule") -> dict[str, Any]:
    from sparring.backends.kubeflow.cron import next_times, to_crontab

    times = next_times(found.cron, datetime.now(UTC)) if found.active else []
    return {
        "line": found.line,
        "id": found.id,
        "url": kubeflow.url(f"recurringrun/details/{found.id}"),
        "cron": to_crontab(found.cron),
        "state": "active" if found.active else "paused",
        "store": found.store,
        "next": [time.isoformat() for time in times],
    }


def _readable(time: str) -> str:
    return f"{datetime.fromisoformat(time):%a %Y-%m-%d %H:%M} UTC"


def _show(kubeflow: "Kubeflow", schedules: list["Schedule"], as_json: bool) -> None:
    rows = [_row(kubeflow, found) for found in schedules]

    def show(console: "Console") -> None:
        from rich.table import Table

        table = Table("line", "cron", "state", "next", "store", box=None, pad_edge=False)
        for row in rows:
            upcoming = _readable(row["next"][0]) if row["next"] else "-"
            table.add_row(row["line"], row["cron"], row["state"], upcoming, row["store"])
        console.print(table if rows else "No line is scheduled.")

    emit(as_json, rows, show)
