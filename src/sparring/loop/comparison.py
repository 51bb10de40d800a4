"""Checkpoints of one line or several, ranked in one world: on common seeds or in a round robin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sparring.arena.evidence import Challenge, Contestant, UnsoundError
from sparring.arena.rankings import Ranking, rank_paired, rank_round_robin
from sparring.arena.referees import EpisodeReferee, Referee
from sparring.errors import InputError, SparringError
from sparring.loop.checkpoints import Checkpoint
from sparring.loop.generation import Generation
from sparring.methods.socket import open_method
from sparring.recipe.base import SettingError
from sparring.recipe.schema import Recipe
from sparring.seeds import Seed
from sparring.store.code import with_stored_code
from sparring.store.line import Line
from sparring.store.store import Store


class Comparison(NamedTuple):
    ranking: Ranking
    score: str
    lower_is_better: bool
    other_form: Ranking | None = None
    """With each checkpoint in its other form, if any has one that scores differently."""


class UnscoredError(SparringError):
    def __init__(self, reference: str, cause: UnsoundError) -> None:
        super().__init__(f"There is no ranking: {str(cause).rstrip('.')}. Leave {reference} out.")
        self.reference, self.cause = reference, str(cause)


def rank_checkpoints(
    store: Store,
    world: Checkpoint,
    checkpoints: Sequence[Checkpoint],
    pairs: int,
    seed: Seed,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    other_forms: bool = False,
) -> Comparison:
    """The referee of `world` plays them all, each by its own policy."""
    with _referee(store, world) as referee:
        score, lower_is_better = _measure(referee, world.recipe)
        if referee.judged_by == "match":
            batch = min(world.recipe.evaluate.gate.batch, pairs)
            ranking = _round_robin(referee, checkpoints, pairs, batch, seed, progress)
            return Comparison(ranking, score, lower_is_better)
        settings = world.recipe.evaluate.model_copy(update={"pairs": pairs, "floors": []})

        def played(contestant: Contestant) -> np.ndarray:
            found = referee.gather(Challenge(contestant, settings, seed))
            return np.asarray(found.episodes.get(score, [found.scores[score]]))

        scores, others = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for each in checkpoints:
            try:
                scores[each.name] = played(contestant := each.contestant())
            except UnsoundError as error:
                raise UnscoredError(each.name, error) from error
            if other_forms and isinstance(referee, EpisodeReferee):
                for form in referee.forms(contestant)[1:]:
                    with suppress(UnsoundError):  # Then the form that runs is the right one.
                        if not np.array_equal(values := played(form), scores[each.name]):
                            others[each.name] = values
            progress(len(scores), len(checkpoints))
    other_form = rank_paired(scores | others, lower_is_better) if others else None
    return Comparison(rank_paired(scores, lower_is_better), score, lower_is_better, other_form)


@contextmanager
def _referee(store: Store, world: Checkpoint) -> Iterator[Referee]:
    work = Generation(Line(store, world.manifest.line), world.manifest.generation or 0, "compare")
    method = open_method(with_stored_code(world.recipe, store), store)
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
    players: Sequence[Checkpoint],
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
