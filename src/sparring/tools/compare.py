"""`sparring compare`: checkpoints of one line or several, on fresh seeds or in a round robin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np

from sparring.arena.evidence import Challenge, UnsoundError
from sparring.arena.rankings import Ranking, rank_paired, rank_round_robin
from sparring.arena.referees import Referee
from sparring.errors import InputError, SparringError
from sparring.loop.checkpoints import Checkpoint
from sparring.loop.generation import Generation
from sparring.methods.socket import open_method
from sparring.recipe.base import SettingError
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import Recipe
from sparring.seeds import Seed
from sparring.store.code import with_stored_code
from sparring.store.line import Line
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
    """As at the gate, a line's newest checkpoint supplies the recipe that judges its older ones."""
    if not 0 < len(references) <= MOST_CHECKPOINTS:
        raise InputError(f"Name 1 to {MOST_CHECKPOINTS} checkpoints, such as LINE@3 LINE@latest.")
    loaded = {each.name: each for each in (load_player(store, r, overrides) for r in references)}
    lines: dict[str, list[Checkpoint]] = {}
    for each in loaded.values():
        lines.setdefault(each.manifest.line, []).append(each)
    judges = [max(own, key=lambda each: each.manifest.generation or 0) for own in lines.values()]
    caveats = _caveats(judges)
    fresh, scores = Seed(seed, "compare"), dict[str, np.ndarray]()
    ranking: Ranking | None = None
    measures = set[tuple[str, bool]]()
    for judge, own in zip(judges, lines.values(), strict=True):
        with _referee(store, judge) as referee:
            measures.add(measure := _measure(referee, judge.recipe))
            if len(measures) > 1:
                names = " and ".join(sorted(name for name, _ in measures))
                raise InputError(f"The lines are judged by {names}. Set evaluate.gate.score=NAME.")
            if referee.judged_by == "match":
                ranking = _round_robin(referee, list(loaded.values()), pairs, fresh, progress)
                break
            settings = judge.recipe.evaluate.model_copy(update={"pairs": pairs})
            for each in own:
                found = referee.gather(Challenge(each.contestant(), settings, fresh))
                values = found.episodes.get(measure[0], [found.scores[measure[0]]])
                scores[each.name] = np.asarray(values)
                progress(len(scores), len(loaded))
    [(score, lower_is_better)] = measures
    ranking = ranking or rank_paired(scores, lower_is_better)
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


@contextmanager
def _referee(store: Store, judge: Checkpoint) -> Iterator[Referee]:
    work = Generation(Line(store, judge.manifest.line), judge.manifest.generation or 0, "compare")
    method = open_method(with_stored_code(judge.recipe, store), store)
    try:
        with closing(method.referee(work.experience)) as referee:
            yield referee
    except UnsoundError as error:
        raise SparringError(f"There is no ranking: {error}. Leave that one out.") from error
    except SettingError as error:
        raise InputError(f"evaluate.{error.key}: {error}.") from error


def _measure(referee: Referee, recipe: Recipe) -> tuple[str, bool]:
    """The score's name, and whether lower is better."""
    gate = recipe.evaluate.gate
    lower_is_better = referee.judged_by == "metric" or gate.lower_is_better
    return gate.score or referee.score or "share of points", lower_is_better


def _round_robin(
    referee: Referee,
    players: list[Checkpoint],
    pairs: int,
    seed: Seed,
    progress: Callable[[int, int], None],
) -> Ranking:
    if len(players) < 2:
        raise InputError(f"{players[0].name} plays games for two. Name another checkpoint too.")
    pairings = list(combinations(sorted(players, key=lambda each: each.name), 2))
    batch, matches = min(players[0].recipe.evaluate.gate.batch, pairs), {}
    for one, other in pairings:
        own = seed.child(one.name, other.name)
        batches = referee.meet(one.contestant(), other.contestant(), pairs, batch, own)
        matches[one.name, other.name] = [game for games in batches for game in games]
        progress(len(matches), len(pairings))
    return rank_round_robin(matches)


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
