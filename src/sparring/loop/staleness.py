"""Whether stored steps are of another environment than the one that a recipe has now."""

import json
import re
from pathlib import PurePosixPath

from sparring.common.errors import CorruptError
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import Recipe, in_world
from sparring.store.code import read_code
from sparring.store.code_folder import Files
from sparring.store.store import Store

_LEAVES_STEPS_TRUE = ("env.time_limit",)


def edits_to_environment(store: Store, before: Recipe, after: Recipe) -> list[str]:
    """The keys of `env` that differ, and the edited files of `code` that it may read."""
    envs = [{"env": each.to_json().get("env") or {}} for each in (before, after)]
    keys = [key for key in changed_keys(*envs) if in_world(key) and key not in _LEAVES_STEPS_TRUE]
    if before.code == after.code:
        return keys
    try:
        old, new = (
            _reached(read_code(store, each.code) if each.code else {}, json.dumps(env))
            for each, env in zip((before, after), envs, strict=True)
        )
    except CorruptError:  # Then nothing shows that the environment is as it was.
        return [*keys, "code"]
    return keys + sorted(name for name in old | new if old.get(name) != new.get(name))


def _reached(files: Files, text: str) -> dict[str, bytes]:
    """The files that the text may name, and those that they may name in turn."""
    found, waiting = dict[str, bytes](), [text]
    patterns = {name: _naming(PurePosixPath(name)) for name in files}
    while waiting:
        text = waiting.pop()
        for name in [name for name in files if name not in found and patterns[name].search(text)]:
            found[name] = files[name][0]
            waiting.append(found[name].decode(errors="replace"))
    return found


def _naming(path: PurePosixPath) -> re.Pattern[str]:
    """A module goes by its name or its package's, and data by its folder or its ending."""
    names = [rf"\b{re.escape(part)}\b" for part in (*path.parts[:-1], path.stem)]
    if path.suffix not in ("", ".py"):
        names = [*names[:-1], rf"{re.escape(path.suffix)}\b"]
    return re.compile("|".join(names))
