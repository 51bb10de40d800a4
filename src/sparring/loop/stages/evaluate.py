"""The evaluate stage: a challenger's tournament, and the verdict that the promote stage acts on."""

import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from sparring.arena.referees import Contestant, EpisodeReferee, Game, MatchReferee, Referee
from sparring.arena.results import CHAIN_BLOB, EXHIBIT_BLOB
from sparring.arena.tournament import Tournament
from sparring.errors import InputError
from sparring.learner.devices import configure
from sparring.loop.checkpoints import load_checkpoint
from sparring.loop.generation import Generation
from sparring.loop.measure import measure
from sparring.methods.base import build_method
from sparring.reporting import events
from sparring.store.records.manifests import Manifest

_MOST_SUMMARISED = 50


def evaluate(work: Generation) -> Manifest:
    """Evaluates a trained generation, unless that is done; and generation 0, if nobody has."""
    if done := work.find("evaluate"):
        return done
    configure(work.recipe)
    with closing(build_method(work.recipe).referee(work.experience)) as referee:
        if work.number > 0 and not work.line.find(0, "evaluate"):
            _evaluate(work.other(0), referee)
        manifest, misfit = _evaluate(work, referee)
    if misfit:
        # Raised after the commit, since the plan is frozen: the next run must get past this step.
        raise InputError(f"{misfit}. Generation {work.number} is rejected.")
    return manifest


def _evaluate(work: Generation, referee: Referee) -> tuple[Manifest, str | None]:
    attempt, progress = work.attempt("evaluate"), work.progress("evaluate")
    tournament = Tournament(
        referee, work.recipe.evaluate, work.plan.champion, work.seed("evaluate"), progress
    )
    inputs = [work.id("train")]
    if work.line.manifest(work.number, "train").summary["finite"]:
        challenger = _contestant(work, work.number)
        rivals = {number: _contestant(work, number) for number in _rivals(work, referee)}
        inputs += [work.line.id(number, "train") for number in rivals]
        evaluation = tournament.run(challenger, rivals)
        if isinstance(referee, MatchReferee):
            for name, text in _records(tournament.games).items():
                attempt.write(name + referee.record_suffix, text.encode())
        if evaluation.scores and (exhibit := _exhibit(work, tournament, challenger)):
            attempt.write(EXHIBIT_BLOB, json.dumps(exhibit, allow_nan=False).encode())
        if evaluation.scores and work.recipe.evaluate.metrics:
            results = measure(work, tournament, challenger)
            attempt.write(CHAIN_BLOB, json.dumps(results, allow_nan=False).encode())
            numbers = [pair for pair in results.items() if isinstance(pair[1], float)]
            evaluation = evaluation.model_copy(update={"metrics": dict(numbers[:_MOST_SUMMARISED])})
    else:
        evaluation = tournament.forfeit("training diverged: a weight or a loss is not finite")
    for opponent, failure in evaluation.failures.items():
        events.warn(f"Generation {work.number} has no score against {opponent}. {failure}")
    progress(1, 1)
    summary = evaluation.model_dump(mode="json")
    return work.commit(attempt, "evaluate", inputs, summary), tournament.misfit


def _contestant(work: Generation, number: int) -> Contestant:
    return load_checkpoint(work.store, work.line.id(number, "train")).contestant()


def _rivals(work: Generation, referee: Referee) -> list[int]:
    """The champion, then the latest champions before it. An agent that acts alone meets none."""
    if (champion := work.plan.champion) is None:
        return []
    if not isinstance(referee, MatchReferee):
        return [champion]
    succession = dict.fromkeys([champion, *reversed(work.line.registry().champions())])
    earlier = [number for number in succession if number < work.number]
    return earlier[: 1 + work.recipe.evaluate.past_champions]


def _records(games: Mapping[int | str, list[Game]]) -> dict[str, str]:
    """One collection per match, numbered as `matches` is: an engine's name may be any text."""
    return {
        f"match-{index}": "".join(f"{game.record.strip()}\n" for game in played)
        for index, played in enumerate(games.values())
    }


def _exhibit(
    work: Generation, tournament: Tournament, challenger: Contestant
) -> dict[str, Any] | None:
    referee = tournament.referee
    if isinstance(referee, EpisodeReferee):
        return referee.illustrate(challenger, work.seed("evaluate", "exhibit"))
    if isinstance(referee, MatchReferee):
        first_match = next(iter(tournament.games.values()))
        return referee.illustrate(challenger, max(first_match, key=lambda game: game.points).record)
    return None
