"""Whether stored steps are of another environment than the one that a recipe has now."""

from sparring.common.errors import CorruptError
from sparring.loop.reached_files import reached
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import Recipe, in_world
from sparring.store.code import read_code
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
            reached(read_code(store, each.code) if each.code else {}, text_of(env))
            for each, env in zip((before, after), envs, strict=True)
        )
    except CorruptError:  # Then nothing shows that the environment is as it was.
        return [*keys, "code"]
    return keys + sorted(name for name in old | new if old.get(name) != new.get(name))


def text_of(value: object) -> str:
    """All that a setting holds, without its keys."""
    if isinstance(value, dict | list):
        return " ".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return str(value)
