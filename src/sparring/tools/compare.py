"""`sparring compare`: checkpoints of one line or several, on fresh seeds or in a round robin."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

from sparring.errors import InputError
from sparring.loop.checkpoints import Checkpoint
from sparring.loop.comparison import judges_of, rank_checkpoints
from sparring.recipe.changes import changed_keys
from sparring.seeds import Seed
from sparring.store.store import Store
from sparring.tools.match import load_player

MOST_CHECKPOINTS = 50

_OTHER_TASK = ("env.name", "env.id", "env.size", "env.komi")
_BEARS_ON_SCORES = (
    *("env", "code", "params", "data.sources"),
    *("evaluate.env", "evaluate.actions", "evaluate.max_steps", "evaluate.command"),
)


def compare(
    store: Store,
    references: Sequence[str],
    overrides: Sequence[str] = (),
    pairs: int = 200,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Any]:
    if not 0 < len(references) <= MOST_CHECKPOINTS:
        raise InputError(f"Name 1 to {MOST_CHECKPOINTS} checkpoints, such as LINE@3 LINE@latest.")
    loaded = {each.name: each for each in (load_player(store, r, overrides) for r in references)}
    checkpoints = list(loaded.values())
    caveats = _caveats(judges_of(checkpoints))
    fresh = Seed(seed, "compare")
    ranking, score, lower_is_better = rank_checkpoints(store, checkpoints, pairs, fresh, progress)
    return {
        "score": score,
        "lower_is_better": lower_is_better,
        "pairs": pairs,
        "seed": seed,
        "ranking": [asdict(each) for each in ranking.places],
        "differences": [asdict(each) | {"shown": each.shown} for each in ranking.differences],
        "best": ranking.best,
        "caveats": caveats,
    }


def _caveats(judges: list[Checkpoint]) -> list[str]:
    """Refuses lines of different tasks, and names the settings that may favour one of them."""
    caveats = []
    for first, other in combinations(judges, 2):
        changed = changed_keys(first.recipe.to_json(), other.recipe.to_json())
        games = "match" in (first.recipe.evaluate.referee, other.recipe.evaluate.referee)
        for key in (*_OTHER_TASK, *["method"] * games):
            if key in changed and None not in changed[key]:
                raise InputError(
                    f"{first.name} and {other.name} do not share a task: {key} is "
                    "{!r} and {!r}.".format(*changed[key])
                )
        prefixes = tuple(f"{name}." for name in _BEARS_ON_SCORES)
        keys = [key for key in changed if f"{key}.".startswith(prefixes) and key != "env.workers"]
        if keys and first is judges[0]:
            caveats.append(
                f"{first.name} and {other.name} are each scored with their own {', '.join(keys)}."
            )
    return caveats
