"""Checkpoints of one line or several, ranked in one world: on common seeds or in a round robin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sparring.arena.evidence import Challenge, Contestant, UnsoundError
from sparring.arena.rankings import Ranking, rank_paired, rank_round_robin
from sparring.arena.referees import Referee
from sparring.arena.repeats import Repeats, find_repeats
from sparring.common.errors import InputError, SparringError
from sparring.common.seeds import Seed
from sparring.loop.agents import Agent
from sparring.loop.generation import Generation
from sparring.methods.socket import open_method
from sparring.recipe.base import SettingError
from sparring.recipe.sections.judging import TO_JUDGE
from sparring.store.code import with_stored_code
from sparring.store.line import Line
from sparring.store.store import Store

_WAYS: dict[str, set[str]] = {
    "the world's code and params": {"code", "params"},
    "its own code and params": set(),
    "its own code and the world's params": {"params"},
}
"""What a checkpoint takes from the world's recipe. The usual way is to take the code alone."""


class Comparison(NamedTuple):
    ranking: Ranking
    score: str
    lower_is_better: bool
    other_ways: dict[str, Ranking]
    """The rankings in the checkpoints' other forms, if those change a score, by what they use."""
    note: str | None = None
    """Why some episodes count as one."""


class UnscoredError(SparringError):
    def __init__(self, reference: str, cause: UnsoundError) -> None:
        super().__init__(f"There is no ranking: {str(cause).rstrip('.')}. Leave {reference} out.")
        self.reference, self.cause = reference, str(cause)


def rank_checkpoints(
    store: Store,
    world: Agent,
    checkpoints: Sequence[Agent],
    pairs: int,
    seed: Seed,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    every_form: bool = False,
) -> Comparison:
    """The referee of `world` plays them all, each by its own policy.

    `every_form` also plays them in each form that may be the true one (see `Referee.forms`).
    """
    settings = world.recipe.evaluate.model_copy(update={"pairs": pairs, "floors": []})
    with _referee(store, world) as referee:
        score, lower_is_better = referee.compared_score(settings), referee.lower_is_better(settings)
        if referee.judging.plays_games:
            batch = min(settings.gate.batch, pairs)
            ranking = _round_robin(referee, checkpoints, pairs, batch, seed, progress)
            return Comparison(ranking, "share of points", lower_is_better, {})
        if not score or referee.judging.estimates:
            raise InputError(f"Nothing can score {world.name}. In its recipe, {TO_JUDGE}.")

        def played(contestant: Contestant) -> np.ndarray:
            found = referee.gather(Challenge(contestant, settings, seed))
            if score not in found.scores:
                raise UnsoundError(f"{contestant.name} has no score")
            return np.asarray(found.episodes.get(score, [found.scores[score]]))

        scores: dict[str, np.ndarray] = {}
        others: dict[str, dict[str, np.ndarray]] = {way: {} for way in _WAYS}
        for each in checkpoints:
            try:
                scores[each.name] = played(contestant := each.contestant())
            except UnsoundError as error:
                raise UnscoredError(each.name, error) from error
            forms = referee.forms(contestant) if every_form else [contestant]
            edited = forms[-1].edits.keys()
            for form in forms:
                taken = form.edits.keys()
                if not form.plausible or taken == edited - {"params"}:  # That one is played above.
                    continue
                with suppress(UnsoundError):  # It cannot run so, and its usual score stands.
                    if not np.array_equal(values := played(form), scores[each.name]):
                        for way in (way for way, parts in _WAYS.items() if taken == edited & parts):
                            others[way][each.name] = values
            progress(len(scores), len(checkpoints))
    size = Challenge(contestant, settings, seed).batch
    repeats = _repeats(scores, score, size) if referee.judging.plays_episodes else Repeats()

    def ranked(found: dict[str, np.ndarray]) -> Ranking:
        count = pairs // size * size if repeats.group > 1 else None
        once = {name: repeats.once(values[:count]) for name, values in found.items()}
        return rank_paired(once, lower_is_better)

    other_ways: dict[str, Ranking] = {}
    for way, found in others.items():
        if found and (ranking := ranked(scores | found)) not in other_ways.values():
            other_ways[way] = ranking
    note = None if repeats.single else repeats.note
    return Comparison(ranked(scores), score, lower_is_better, other_ways, note)


def _repeats(scores: dict[str, np.ndarray], score: str, size: int) -> Repeats:
    """An environment that ignores its seed may give every batch the same episodes."""
    batches = [{score: values[: len(values) // size * size]} for values in scores.values()]
    return find_repeats(batches, [score], score, size) if len(batches[0][score]) else Repeats()


@contextmanager
def _referee(store: Store, world: Agent) -> Iterator[Referee]:
    work = Generation(Line(store, world.manifest.line), world.manifest.generation or 0, "compare")
    method = open_method(with_stored_code(world.recipe, store), store)
    try:
        with closing(method.referee(work.experience)) as referee:
            yield referee
    except UnsoundError as error:
        raise SparringError(f"There is no ranking: {error}. Leave that one out.") from error
    except SettingError as error:
        raise InputError(f"evaluate.{error.key}: {error}.") from error


def _round_robin(
    referee: Referee,
    players: Sequence[Agent],
    pairs: int,
    batch: int,
    seed: Seed,
    progress: Callable[[int, int], None],
) -> Ranking:
    if len(players) < 2:
        raise InputError(f"{players[0].name} plays games for two. Name another checkpoint too.")
    pairings, matches = list(combinations(sorted(players, key=lambda each: each.name), 2)), {}
    for one, other in pairings:
        own = seed.child(one.name, other.name)
        batches = referee.meet(one.contestant(), other.contestant(), pairs, batch, own)
        matches[one.name, other.name] = [game for games in batches for game in games]
        progress(len(matches), len(pairings))
    return rank_round_robin(matches)
