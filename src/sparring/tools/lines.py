"""`sparring lines`: where each of a store's lines stands."""

from typing import Any

from sparring.common.errors import CorruptError, InputError
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import SWEEPS

FIELDS = ("name", "method", "champion", "latest", "trained", "problem")


def list_lines(store: Store) -> list[dict[str, Any]]:
    sweeps = set(store.objects.folders(SWEEPS))  # Their runs are recorded as a line's are.
    names = [name for name in store.line_names() if name not in sweeps]
    return store.each(lambda name: _describe(store, name), names)


def _describe(store: Store, name: str) -> dict[str, Any]:
    """One damaged line must not hide the others."""
    row: dict[str, Any] = dict.fromkeys(FIELDS) | {"name": name}
    try:
        line = Line(store, name)
        if not (registry := line.find_registry()):
            return row | {"problem": f"It has no generation yet. See: sparring status {name}"}
        row |= {"champion": registry.champion, "latest": registry.latest}
        newest = line.manifest(registry.latest, "train")
    except (CorruptError, InputError) as error:
        return row | {"problem": str(error)}
    return row | {"method": newest.recipe["method"], "trained": newest.created}
