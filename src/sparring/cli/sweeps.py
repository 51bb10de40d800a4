"""Trying many settings: sweep."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import (
    JsonOption,
    OverridesArgument,
    SmokeOption,
    StoreOption,
    console,
    emit,
    table,
    write_file,
)
from sparring.common.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from sparring.recipe.schema import Recipe

commands = typer.Typer()


@commands.command()
def sweep(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="A YAML file with the keys `recipe` and `sweep`.")
    ],
    overrides: OverridesArgument = None,
    smoke: SmokeOption = False,
    results: Annotated[
        bool, typer.Option("--results", help="Show the results, and train nothing.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the winner's recipe."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a recipe with many settings and seeds, and tell which is best, if any is."""
    from sparring.backends.local.workspace import workspace

    with nullcontext() if results else workspace() as space:
        from sparring.recipe.loading import load_recipe

        # Stored results are shown even if today's checks would refuse the file's settings.
        recipe = load_recipe(source, [*(overrides or ()), *["sweep=null"] * results], smoke=smoke)
        if not (recipe.sweep or results):
            raise InputError(f"{source} has no `sweep` section. Add one, or use `sparring run`.")
        if output and output.exists():
            raise InputError(f"{output} exists already. Name a new file with -o.")
        if space and recipe.runs_in_process:
            space.processes.preload("jax")

        from sparring.backends.local.runner import run_recipe
        from sparring.store.store import Store, choose_store
        from sparring.tools.status import sweep_status

        if results:
            found = sweep_status(Store.open(choose_store(store, recipe.store)), recipe.name)
        else:
            found = run_recipe(recipe, store, tell_of_trials, space=space)

    def show(console: "Console") -> None:
        print_sweep(console, found)
        if "report" in found:
            console.print(f"report: {found['report']}")

    emit(as_json, found, show)
    if output:
        write_file(output, _best_recipe(recipe, found))


def tell_of_trials(event: dict[str, Any]) -> None:
    from sparring.reporting.narration import narrate

    if event["event"] in ("trial", "warning"):
        console(stderr=True).print(narrate(event))


def print_sweep(console: "Console", found: dict[str, Any]) -> None:
    from sparring.reporting.sweeps import COLUMNS, cells, words

    titles = [found["score"] or title if title == "score" else title for title in COLUMNS]
    console.print(table(titles, map(cells, found["ranking"])))
    trials = found["trials"] + found["confirmation"]
    for trial in (each for each in trials if each["failure"]):
        console.print(f"{trial['line']} failed: {trial['failure']}")
    newest = max((each["generations"] for each in trials), default=0)
    flawed = [each for each in trials if each["flaw"] and each["generations"] == newest]
    for trial in {words(each["settings"]): each for each in flawed}.values():
        console.print(f"{trial['line']} is ruled out: {trial['flaw']}")
    console.print(found["conclusion"], style="bold")
    if found["best"]:
        offer = f"sparring import RECIPE {found['best']['reference']}"
        console.print(f"To offer it to a line's gate: {offer}")


def _best_recipe(recipe: "Recipe", found: dict[str, Any]) -> str:
    """A population has no best setting, so its recipe goes on from the best checkpoint."""
    from sparring.recipe.loading.load import with_settings
    from sparring.recipe.loading.yaml12 import dump_yaml

    if not (best := found["best"]):
        raise InputError(f"There is no recipe to write. {found['conclusion']}")
    if best["settings"]:
        chosen = with_settings(recipe, best["settings"])
    else:
        chosen = with_settings(recipe, found["fixed"], start_from=best["reference"])
    return dump_yaml(chosen.model_dump(mode="json", exclude={"name", "sweep"}))
