"""A line's generations: status."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sparring.cli.common import JsonOption, LineArgument, StoreOption, emit, open_line, parse_age
from sparring.common.errors import SparringError
from sparring.reporting.messages import about_last_run
from sparring.reporting.units import duration, number

if TYPE_CHECKING:
    from rich.console import Console

    from sparring.reporting.view import LineView, Standing

commands = typer.Typer()

_MONTHS_SHOWN = 3


@commands.command()
def status(
    line: LineArgument,
    max_age: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Exit 1 if no generation was trained in, say, 26h."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a line's generations, its champion, and any alarms."""
    from sparring.cli.table import print_table
    from sparring.tools.status import line_view

    limit = None if max_age is None else parse_age(max_age, "--max-age")
    view = line_view(open_line(store, line))
    # A line that gives up every night is not being retrained.
    trained = [row for row in view.generations if row.state != "abandoned"]
    age = (datetime.now(UTC) - datetime.fromisoformat(trained[-1].finished)).total_seconds()
    overdue = limit is not None and age > limit

    def show(console: "Console") -> None:
        print_table(view.generations)
        print_standing(console, view)

    emit(as_json, view.model_dump() | {"age_seconds": round(age), "overdue": overdue}, show)
    if overdue:
        raise SparringError(
            f"'{line}' is overdue: its last generation finished {duration(age)} ago, and "
            f"--max-age is {max_age}."
        )


def print_standing(console: "Console", view: "LineView") -> None:
    line, say = view.line, console.print
    say(f"champion: {line}@{view.champion}{' (pinned)' * view.pinned}", style="bold")
    print_condition(console, view)
    if view.waiting:
        unpin, newest = f"sparring unpin {line}, then " * view.pinned, f"{line}@{view.waiting[-1]}"
        say(f"waiting: {newest}. To promote it: {unpin}sparring approve {newest}")
    if row := view.unjudged:
        say(f"unjudged: {line}@{row.generation}, which loads as {line}@latest: {row.reason}")
    if view.stalled:
        say(f"stalled: {view.rejections_in_a_row} challengers in a row were rejected")
    if months := sorted(view.accelerator_hours.items())[-_MONTHS_SHOWN:]:
        spent = ", ".join(f"{number(hours)} in {month}" for month, hours in reversed(months))
        budget = f"; the budget is {view.budget:g} a month" if view.budget else ""
        say(f"accelerator hours: {spent}{budget}")
    if view.damaged:
        say(f"damaged: {', '.join(view.damaged[:3])}. Run: sparring repair {line}")
    if news := about_last_run(view.last_run):
        say(news)
    if view.unfinished and not (view.last_run and view.last_run["state"] == "running"):
        say(
            f"generation {view.unfinished} is unfinished. The next run finishes it with the "
            f"recipe it began with, unless you give it up: sparring abandon {line}"
        )


def print_condition(console: "Console", standing: "Standing") -> None:
    """The champion's latest scores, the canary and the alarms."""
    from sparring.reporting.canaries import about_canary

    if scores := standing.champion_scores:
        when = f"generation {standing.champion_scored_in}'s evaluation"
        when += ", before the world changed" * standing.champion_scores_outdated
        listed = ", ".join(f"{name} {number(value)}" for name, value in scores.items())
        console.print(f"the champion's scores in {when}: {listed}")
    if standing.canary:
        queued = f". Generation {standing.next_canary} is next" * bool(standing.next_canary)
        console.print(f"canary: {about_canary(standing.canary)}{queued}")
    for alarm in standing.alarms:
        console.print(f"alarm: {alarm.text}", style="bold red")
