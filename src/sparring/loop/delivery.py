"""What follows a change of champion: its export, the trackers' registries, the webhook.

The line's registry has decided by then, so whatever fails here is a warning. The work is done
again after every later decision, until it has succeeded.
"""

from collections.abc import Iterable
from typing import Any

from sparring.common.errors import SparringError
from sparring.loop.exports import stored_export
from sparring.recipe.schema import Recipe
from sparring.reporting.events import warn
from sparring.reporting.trackers.base import Row
from sparring.reporting.trackers.feed import tracking
from sparring.reporting.webhook import notify
from sparring.store.code_imports import stored_recipe
from sparring.store.exports import Export, find_export
from sparring.store.line import Line
from sparring.store.records.manifests import Provenance
from sparring.store.records.registry import Event
from sparring.store.upkeep.gone import by_hand

_LISTENERS = [
    ("notify", "url"),
    ("notify", "url_env"),
    ("promotion", "export"),
    ("mlflow", "registered_model"),
]


def deliver(line: Line, recipe: Recipe, origin: Provenance, rows: Iterable[Row] = ()) -> None:
    """Makes the store's export and the trackers agree with the champion, and logs `rows`."""
    form, told = recipe.export_format, None
    # Somebody may move the champion meanwhile, and be quicker to say so.
    while (champion := line.registry().champion) != told:
        with tracking(recipe, line.identity(), line.store.uri) as feed:
            for row in rows:
                feed(row)
            if form and (export := _export(line, champion, form, origin)):
                feed.set_champion(export)
        rows, told = (), champion


def deliver_by_hand(line: Line, event: Event | None) -> None:
    """After `promote`, `approve` or `rollback`."""
    try:
        announce(line, event)
    except SparringError as error:
        warn(f"The champion is set, but not everyone was told. {error}")


def announce(line: Line, event: Event | None) -> None:
    """Delivers the champion and tells of the event, with the settings of the line's newest run."""
    newest = line.newest_manifest(line.registry().latest)
    if not any(newest.recipe.get(section, {}).get(key) for section, key in _LISTENERS):
        return  # Reading the recipe would need its method to be installed here.
    recipe = stored_recipe(line.store, newest.recipe)
    if recipe.export_format:
        deliver(line, recipe, by_hand(newest))
    if event:
        news = {"line": line.name, **event.model_dump(exclude={"action"})}
        kind = "rollback" if event.action == "rollback" else "promotion"
        if event.action == "withdraw" and event.canary:
            kind = "waiting" if event.canary.state == "waiting" else "withdrawal"
            news["challenger"] = event.canary.generation
        notify(recipe.notify, kind, news | about_champion(line, recipe, event.champion))


def about_champion(line: Line, recipe: Recipe, champion: int) -> dict[str, Any]:
    """The webhook's `export`, which is null if that was asked for and has failed."""
    if not (form := recipe.export_format):
        return {}
    export = find_export(line, champion, form)
    return {"export": export and export.to_json()}


def _export(line: Line, champion: int, form: str, origin: Provenance) -> Export | None:
    try:
        return stored_export(line, champion, form, origin)
    except Exception as error:  # noqa: BLE001 (a method's own code runs here)
        cause = str(error) if isinstance(error, SparringError) else repr(error)
        warn(
            f"{line.name}@{champion} is champion, but was not exported or registered. {cause}\n"
            f"To try again, run: sparring promote {line.name}"
        )
        return None
