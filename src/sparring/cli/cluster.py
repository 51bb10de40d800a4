"""Working with a cluster: compile, submit, cancel, schedule, doctor, controller."""

import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sparring.cli.common import (
    JsonOption,
    LineArgument,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    SmokeOption,
    StoreOption,
    emit,
    table,
    write_file,
)
from sparring.common.errors import InputError, SparringError
from sparring.reporting.units import harmless

if TYPE_CHECKING:
    from rich.console import Console

    from sparring.backends.base import Backend, Schedule
    from sparring.recipe.cluster import Cluster
    from sparring.recipe.loading.nodes import Node
    from sparring.recipe.schema import Recipe
    from sparring.store.code import Holder

commands = typer.Typer()
schedule = typer.Typer(help="Recurring runs on a cluster, one per line.", no_args_is_help=True)
commands.add_typer(schedule, name="schedule")

BackendOption = Annotated[
    Literal["kubeflow", "argo"] | None, typer.Option(help="In place of cluster.backend.")
]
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
    typer.Option(
        "--namespace",
        metavar="NAME",
        help="In place of cluster.namespace. Without a profile, its Helm chart's settings apply.",
    ),
]
OnlyStoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="URI", help="Consider only the schedules of this store."),
]


@commands.command("compile")
def compile_recipe(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")
    ] = Path("pipeline.yaml"),
    cron: Annotated[
        str | None,
        typer.Option("--cron", metavar="CRON", help="Write a schedule, to commit and apply."),
    ] = None,
    smoke: SmokeOption = False,
    backend: BackendOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the recipe's Kubeflow pipeline or Argo Workflow, or its schedule's manifest."""
    from sparring.backends.base import backend_of
    from sparring.backends.cron import portable_cron
    from sparring.backends.findings import require_fit

    expression = None if cron is None else portable_cron(cron)
    # No server would notice that a file lacks the chart's back end, account, Secrets and budget.
    recipe, uri = _load(
        source,
        overrides,
        profile,
        store,
        smoke,
        needs_chart=True,
        backend=backend,
        namespace=namespace,
    )
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise InputError(f"{output} is the recipe itself. Name another file with -o.")
    if expression:
        require_fit(recipe, uri)
    recipe = _with_stored_code(recipe, uri, "manifest" if expression else "compile")
    spec = backend_of(recipe.cluster).compile(recipe, uri)
    if expression:
        spec = backend_of(recipe.cluster).compile_schedule(recipe, uri, spec, expression)
    write_file(output, spec)
    written = {"file": str(output), "bytes": len(spec.encode())}
    emit(as_json, written, f"wrote {output}")


@commands.command()
def submit(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    smoke: SmokeOption = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the run; exit 1 unless it succeeds.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start one run of a recipe on a cluster."""
    from sparring.backends.follow import follow

    recipe, uri = _load(
        source, overrides, profile, store, smoke, backend=backend, namespace=namespace
    )
    recipe, compiled, server = _prepare(recipe, uri, host, "submit")
    submission = server.submit(recipe, uri, compiled)
    _mention_controller(server)
    started = f"Started '{submission.name}' from {submission.version}:\n{submission.url}"
    if not wait:
        emit(as_json, asdict(submission), started)
        return
    _note(started)
    try:
        outcome = follow(server, recipe, uri, submission.run_id, _note)
    except KeyboardInterrupt:
        _note(f"The run goes on: {submission.url}")
        raise typer.Exit(130) from None
    rows = outcome.pop("rows", [])

    def show(console: "Console") -> None:
        from sparring.cli.status import print_condition
        from sparring.cli.table import print_table
        from sparring.reporting.view import Standing
        from sparring.store.generations import Row

        if rows:
            print_table([Row(**row) for row in rows])
        if "champion" in outcome:
            console.print(f"champion: {outcome['line']}@{outcome['champion']}", style="bold")
            print_condition(console, Standing(**outcome))
            for alarm in outcome["ended_alarms"]:
                console.print(f"before this champion: {alarm['text']}")
        if "conclusion" in outcome:
            console.print(outcome["conclusion"])
        if "report" in outcome:
            console.print(f"report: {outcome['report']}")
        console.print(f"The run has ended: {outcome['state']}.")

    emit(as_json, {"failed_steps": []} | outcome | asdict(submission), show)
    if outcome["state"] != "succeeded":
        raise SparringError(
            f"{outcome['cause']}\nThe run's logs: {submission.url}\nThe next run continues from "
            "what it stored."
        )


@commands.command()
def cancel(
    line: LineArgument,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: Annotated[
        str | None,
        typer.Option(
            "--store", metavar="URI", help="The line's store. Default: $SPARRING_STORE, or any."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """End a line's runs on a cluster. Its schedule and what they have saved stay."""
    from sparring.backends.schedules import runs_to_cancel

    server = _connect(host, profile, backend=backend, namespace=namespace)
    going = [each.run_id for each in runs_to_cancel(server, line, store)]
    for run_id in going:
        server.terminate(run_id)
    text = f"Cancelled {', '.join(going)}." if going else f"No run of {line} is under way."
    emit(as_json, {"line": line, "cancelled": going}, text)


@schedule.command()
def create(
    source: RecipeArgument,
    cron: Annotated[
        str,
        typer.Option(
            "--cron",
            metavar="CRON",
            help="When to run, as in crontab and in UTC: '0 2 * * *' or @daily.",
        ),
    ],
    overrides: OverridesArgument = None,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    smoke: SmokeOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a recipe on a schedule, in place of its line's present one."""
    from sparring.backends.cron import portable_cron
    from sparring.backends.schedules import runs_of

    expression = portable_cron(cron)
    recipe, uri = _load(
        source, overrides, profile, store, smoke, backend=backend, namespace=namespace
    )
    recipe, compiled, server = _prepare(recipe, uri, host, "schedule")
    server.require_schedulable(recipe.name, uri)
    created, outcome = server.schedule(recipe, uri, compiled, expression)
    _mention_controller(server)
    try:
        for run in (each for each in runs_of(server, recipe.name, uri) if not each.ended):
            _note(f"The next firing waits for {run}\nTo end it: sparring cancel {recipe.name}")
    except SparringError as error:
        _note(f"warning: The line's runs could not be read. {error}")
    row = _row(created) | {"outcome": outcome}
    lines = [
        f"Schedule of {row['line']} {outcome}: {row['cron']}",
        row["url"],
        "Next runs, if the cluster's scheduler keeps its default time zone:",
        *(f"  {_readable(time)}" for time in row["next"]),
    ]
    emit(as_json, row, "\n".join(lines))


@schedule.command("list")
def list_schedules(
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: OnlyStoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the schedules, with their images and runs; with --store, only that store's."""
    server = _connect(host, profile, backend=backend, namespace=namespace)
    _show(server, [found for found in server.schedules() if found.uses(store)], as_json)


@schedule.command("pause", help="Start no more runs of a line until it is resumed.")
@schedule.command("resume", help="Let a paused schedule fire again.")
@schedule.command("delete", help="Remove a line's schedule. The line itself stays.")
def change(
    context: typer.Context,
    line: LineArgument,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: OnlyStoreOption = None,
    as_json: JsonOption = False,
) -> None:
    server = _connect(host, profile, backend=backend, namespace=namespace)
    found = server.schedules_of(line, store)
    if context.info_name == "delete":
        for each in found:
            server.require_changeable(each)
            server.delete(each)
        result = {"line": line, "deleted": [gone.id for gone in found]}
        emit(as_json, result, f"Deleted the schedule of {line}.")
        return
    if context.info_name == "pause":
        for each in found:
            server.switch(each, active=False)
    elif not any(each.active for each in found):
        # Whatever an interrupted replacement has left behind stays paused.
        server.switch(found[-1], active=True)
    _show(server, server.schedules_of(line, None), as_json)


@schedule.command()
def upgrade(
    images: Annotated[
        list[str],
        typer.Option(
            "--image",
            metavar="[OLD=]NEW",
            help="Replaces the images of its own repository, or OLD. Repeat it for each.",
        ),
    ],
    overrides: OverridesArgument = None,
    only: Annotated[
        str | None, typer.Option("--line", metavar="LINE", help="Move only this line's schedule.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Compile, and change nothing.")
    ] = False,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: OnlyStoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move the namespace's schedules to new images of this release."""
    from sparring.backends.upgrade import Move, move, replacements

    new = replacements(images)
    server = _connect(host, profile, backend=backend, namespace=namespace)
    found = server.schedules_of(only, store) if only else server.schedules()
    # An interrupted replacement leaves a line two, of which the newest active one counts.
    newest = {each.line: each for each in sorted(found, key=lambda each: each.active)}
    moves = []
    for each in (each for _, each in sorted(newest.items()) if each.uses(store)):
        try:
            moves.append(move(server, each, new, overrides or [], dry_run=dry_run))
        except SparringError as error:
            moves.append(Move(each.line, "failed", {}, str(error)))
    _mention_controller(server)
    cells = [
        [each.line, each.outcome, each.cause or "\n".join(map(" -> ".join, each.images.items()))]
        for each in moves
    ]
    shown = table(None, cells) if moves else "No line is scheduled."
    emit(as_json, [asdict(each) for each in moves], shown)
    if failed := [each.line for each in moves if each.cause]:
        raise SparringError(f"These schedules were not moved: {', '.join(failed)}.")


@commands.command()
def controller(
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", metavar="NAME", help="The namespace to look after. Default: its pod's."
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8080,
) -> None:
    """Look after a namespace's runs. This is what the controller's Deployment runs."""
    from sparring.backends.controller.main import control

    control(namespace, host, port)


@commands.command()
def doctor(
    source: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="Also check this recipe and its data.")
    ] = None,
    overrides: OverridesArgument = None,
    backend: BackendOption = None,
    host: HostOption = None,
    namespace: NamespaceOption = None,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the store, the cluster and the image settings; exit 1 if a check fails."""
    from sparring.backends.doctor import examine
    from sparring.store.store import choose_store

    if source:
        recipe, uri = _load(
            source, overrides, profile, store, False, backend=backend, namespace=namespace
        )
        findings = list(examine(recipe, recipe.cluster, uri, host))
    else:
        cluster, its_store = _cluster(profile, backend=backend, namespace=namespace)
        findings = list(examine(None, cluster, choose_store(store, its_store), host))
    healthy = all(finding.status != "failed" for finding in findings)

    def show(console: "Console") -> None:
        from rich.table import Table
        from rich.text import Text

        colours = {"ok": "green", "warning": "yellow", "failed": "red"}
        grid = Table.grid(padding=(0, 2))
        for _ in range(3):
            grid.add_column(overflow="fold")
        for finding in findings:
            text = finding.detail + (f"\nFix: {finding.fix}" if finding.fix else "")
            grid.add_row(Text(finding.status, colours[finding.status]), finding.check, Text(text))
        console.print(grid)

    emit(as_json, {"ok": healthy, "findings": [asdict(finding) for finding in findings]}, show)
    if not healthy:
        raise typer.Exit(1)


def _note(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def _mention_controller(server: "Backend") -> None:
    from sparring.backends.presence import examine_controller

    if (finding := examine_controller(server.namespace)).status != "ok":
        _note(f"warning: {finding.detail} {finding.fix}")


def _load(
    source: str,
    overrides: list[str] | None,
    profile: str | None,
    store: str | None,
    smoke: bool,
    *,
    needs_chart: bool = False,
    **flags: str | None,
) -> tuple["Recipe", str]:
    from sparring.recipe.loading import load_recipe
    from sparring.store.store import choose_store

    given = [f"cluster.{key}={value}" for key, value in flags.items() if value]
    settings, its_store = _profile(profile, flags["namespace"])
    recipe = load_recipe(source, [*(overrides or []), *given], smoke=smoke, profile=settings)
    if needs_chart and flags["namespace"] and not (settings or recipe.cluster.profile):
        raise InputError(
            f"No settings of Sparring's chart were found in {flags['namespace']}. Check that name "
            "and your kubeconfig's context, or give --profile. To set only the namespace, write "
            f"cluster.namespace={flags['namespace']} in place of --namespace."
        )
    default = None if recipe.cluster.profile else its_store
    return recipe, choose_store(store, recipe.store or default)


def _profile(file: str | None, namespace: str | None) -> tuple["str | Node | None", str | None]:
    """The profile that is given, or else that of the namespace's chart with the chart's store."""
    if file is not None or not namespace:
        return file, None
    from sparring.backends.installed import find_installed
    from sparring.common.kube import KubernetesError

    try:
        return find_installed(namespace) or (None, None)
    except KubernetesError as error:
        _note(f"warning: The settings of a chart in {namespace} were not read. {error}")
        return None, None


def _prepare(
    recipe: "Recipe", store: str, host: str | None, holder: "Holder"
) -> tuple["Recipe", str, "Backend"]:
    """Everything that can be refused here is refused before the server is contacted."""
    from sparring.backends.base import backend_of
    from sparring.backends.findings import require_fit

    require_fit(recipe, store)
    recipe, backend = _with_stored_code(recipe, store, holder), backend_of(recipe.cluster)
    return recipe, backend.compile(recipe, store), backend(recipe.cluster, host)


def _with_stored_code(recipe: "Recipe", store: str, holder: "Holder") -> "Recipe":
    """Pods cannot see this machine's folders, so a pipeline names the code's copy in the store."""
    from sparring.backends.findings import private_endpoint
    from sparring.store.code import with_stored_code
    from sparring.store.store import Store

    if recipe.code is None:
        return recipe
    if endpoint := private_endpoint(store, recipe.cluster):
        raise InputError(
            f"code: {recipe.code} must be copied to {store}. Pods reach that at {endpoint}, and "
            "this machine has no endpoint. Forward that service's port, and set AWS_ENDPOINT_URL "
            "and its keys here."
        )
    return with_stored_code(recipe, Store.open(store), holder, _note)


def _cluster(profile: str | None, **flags: str | None) -> tuple["Cluster", str | None]:
    """The cluster settings of a command that takes no recipe, and the store of their chart."""
    from sparring.recipe.loading.files import with_profile
    from sparring.recipe.loading.nodes import Node, Origin
    from sparring.recipe.loading.validation import validate
    from sparring.recipe.schema import Recipe

    given = {key: value for key, value in flags.items() if value}
    blank = Node.of({"name": "none", "method": "none", "cluster": given}, Origin("--namespace"))
    settings, store = _profile(profile, flags["namespace"])
    return validate(Recipe, with_profile(blank, settings), profile or "--namespace").cluster, store


def _connect(host: str | None, profile: str | None, **flags: str | None) -> "Backend":
    from sparring.backends.base import backend_of

    cluster, _ = _cluster(profile, **flags)
    return backend_of(cluster)(cluster, host)


def _row(found: "Schedule") -> dict[str, Any]:
    from sparring.backends.cron import next_times

    times = next_times(found.cron, datetime.now(UTC)) if found.active else []
    row = {key: value for key, value in asdict(found).items() if key != "active"}
    state = "active" if found.active else "paused"
    return row | {"state": state, "next": [time.isoformat() for time in times]}


def _readable(time: str) -> str:
    return f"{datetime.fromisoformat(time):%a %Y-%m-%d %H:%M} UTC"


def _show(server: "Backend", schedules: list["Schedule"], as_json: bool) -> None:
    from sparring.backends.schedules import Health, health

    rows, cells, notes = [], [], []
    for found in schedules:
        try:
            doing = health(server, found)
        except SparringError as error:
            doing = Health([], None, [])
            _note(f"warning: The images and runs of {found.line} could not be read. {error}")
        rows.append(row := _row(found) | asdict(doing))
        upcoming = _readable(row["next"][0]) if row["next"] else "-"
        last = doing.last_run.state if doing.last_run else "-"
        cells.append([found.line, found.cron, row["state"], upcoming, last, found.store])
        cells[-1].append("\n".join(doing.images))
        if doing.last_run and doing.last_run.detail:
            notes.append(f"The last run of {found.line} was {doing.last_run}")
        notes += [f"{found.line} waits for {each}" for each in doing.blocking]

    def show(console: "Console") -> None:
        console.print(table(["line", "cron", "state", "next", "last run", "store", "image"], cells))
        for note in notes:
            console.print(note)

    emit(as_json, rows, show if rows else "No line is scheduled.")
