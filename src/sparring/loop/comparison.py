"""Checkpoints of one line or several, ranked on common seeds or in a round robin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sparring.arena.evidence import Challenge, UnsoundError
from sparring.arena.rankings import Ranking, rank_paired, rank_round_robin
from sparring.arena.referees import Referee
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


def judges_of(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """As at the gate, a line's newest checkpoint supplies the recipe that judges its older ones."""
    newest = {each.manifest.line: each for each in sorted(checkpoints, key=_generation)}
    return [newest[line] for line in dict.fromkeys(each.manifest.line for each in checkpoints)]


def rank_checkpoints(
    store: Store,
    checkpoints: Sequence[Checkpoint],
    pairs: int,
    seed: Seed,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Comparison:
    scores, measures = dict[str, np.ndarray](), set[tuple[str, bool]]()
    for judge in judges_of(checkpoints):
        with _referee(store, judge) as referee:
            measures.add(measure := _measure(referee, judge.recipe))
            if len(measures) > 1:
                names = " and ".join(sorted(name for name, _ in measures))
                raise InputError(f"The lines are judged by {names}. Set evaluate.gate.score=NAME.")
            if referee.judged_by == "match":
                ranking = _round_robin(referee, list(checkpoints), pairs, seed, progress)
                return Comparison(ranking, *measure)
            settings = judge.recipe.evaluate.model_copy(update={"pairs": pairs})
            for each in (own for own in checkpoints if own.manifest.line == judge.manifest.line):
                found = referee.gather(Challenge(each.contestant(), settings, seed))
                values = found.episodes.get(measure[0], [found.scores[measure[0]]])
                scores[each.name] = np.asarray(values)
                progress(len(scores), len(checkpoints))
    return Comparison(rank_paired(scores, measure[1]), *measure)


def _generation(checkpoint: Checkpoint) -> int:
    return checkpoint.manifest.generation or 0


@contextmanager
def _referee(store: Store, judge: Checkpoint) -> Iterator[Referee]:
    work = Generation(Line(store, judge.manifest.line), _generation(judge), "compare")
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
