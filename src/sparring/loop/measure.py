"""`evaluate.metrics`, taken on what a challenger's referee can tell about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparring.arena.metrics import run_chain
from sparring.arena.referees import Contestant, EpisodeReferee, MatchReferee, Records
from sparring.arena.tournament import Tournament
from sparring.learner.schedules import learning_rate, value_at
from sparring.loop.generation import Generation
from sparring.recipe.sections.schedules import schedules_in
from sparring.reporting import events


def measure(work: Generation, tournament: Tournament, challenger: Contestant) -> dict[str, Any]:
    recipe, count = work.recipe, work.line.manifest(work.number, "train").summary["updates"]
    schedules = {key: float(value_at(each, count)) for key, each in schedules_in(recipe)}
    schedules["train.learning_rate"] = float(learning_rate(recipe.train, count))
    results, missing = run_chain(
        recipe.evaluate.metrics, _records(work, tournament, challenger), schedules
    )
    if missing:
        # The plan is frozen: failing the step would stop the line here for good.
        events.warn(
            f"evaluate.metrics reads {', '.join(sorted(missing))}, which this agent and its "
            "environment do not give. Those metrics are left out."
        )
    return results


def _records(work: Generation, tournament: Tournament, challenger: Contestant) -> Iterator[Records]:
    referee = tournament.referee
    if isinstance(referee, MatchReferee):
        for opponent, games in tournament.games.items():
            name = "champion" if opponent == tournament.champion else opponent
            points = np.array([game.points for game in games])
            yield {"points": points, "opponent": np.full(len(games), str(name))}
    elif isinstance(referee, EpisodeReferee):
        seed = work.seed("evaluate", "metrics")
        yield from referee.records(challenger, work.recipe.evaluate.pairs, seed)
    else:
        yield from referee.records(challenger)
