"""Matches in a plug-in's own game."""

import pytest

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.methods.base import Method
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.evaluation import Evaluate
from sparring.store.store import Store
from sparring.tools import match
from tests.support.referees import ErrorReferee, ScriptedReferee


class Duels(Method):
    initial_state = trainer = policy = None

    def referee(self, experience):
        return ErrorReferee() if self.recipe.name == "alone" else ScriptedReferee([(1, 0.5)])


class DuelsEvaluate(Evaluate):
    players = ("coward", "bully")


class DuelsRecipe(Recipe):
    implementation = f"{__name__}:Duels"
    evaluate: DuelsEvaluate = DuelsEvaluate()


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setattr(match, "load_recipe", lambda name, _: DuelsRecipe(name=name, method="duel"))

    def play(*names, recipe="duels"):
        store = Store.open(str(tmp_path))
        recipe, players = match.line_up(store, names, [], recipe)
        return match.play_match(store, recipe, *players, 3, Seed(0))

    return play


def test_the_players_are_the_methods_own(play):
    assert [game.points for game in play("coward", "bully")] == [1, 0.5, 1]
    for stranger in ("greedy", "gtp:gnugo"):
        with pytest.raises(InputError, match="the other players are coward, bully"):
            play("coward", stranger)


def test_a_referee_without_games_says_so(play):
    with pytest.raises(InputError, match="no games for two"):
        play("coward", "bully", recipe="alone")
