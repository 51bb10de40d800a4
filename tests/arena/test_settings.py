import pytest
from pydantic import ValidationError

from sparring.recipe.sections.evaluation import Evaluate


class Games(Evaluate):
    referee = "match"
    players = ("random", "greedy", "gtp:")


class Episodes(Evaluate):
    referee = "episode"
    scores = ("return", "success")


class Metrics(Evaluate):
    referee = "metric"
    scores = ("validation_error",)


def floor(score, **bounds):
    return {"floors": [{"score": score, **bounds}]}


@pytest.mark.parametrize(
    ("section", "settings", "key"),
    [
        (Games, {"gate": {"kind": "paired"}}, "gate.kind"),
        (Episodes, {"gate": {"kind": "metric"}}, "gate.kind"),
        (Metrics, {"gate": {"kind": "sequential"}}, "gate.kind"),
        (Games, {"gate": {"pairs": 3}}, "gate.pairs"),
        (Episodes, {"gate": {"pairs": 6, "alpha": 0.01}}, "gate.pairs"),
        (Games, {"gate": {"kind": "threshold", "threshold": 55}}, "gate.threshold"),
        (Games, {"gate": {"score": "return"}}, "gate.score"),
        (Episodes, {"gate": {"score": "reward"}}, "gate.score"),
        (Games, {"opponents": ["random", "gready"]}, "opponents.1"),
        (Games, {"opponents": ["random", "random"]}, "opponents.1"),
        (Games, {"opponents": ["gtp: "]}, "opponents.0"),
        (Episodes, {"opponents": ["random"]}, "opponents"),
        (Games, floor("greedy", at_least=0.9), "floors.0.score"),
        (Games, floor("champion", at_least=90), "floors.0.at_least"),
        (Games, floor("champion", under=1, at_most=0.1), "floors.0.under"),
        (Episodes, floor("return", under=0, at_most=5), "floors.0.at_most"),
        (Episodes, floor("return"), "score"),
        (Episodes, floor("return", under=0, at_most=0.01, episodes=298), "floors.0.episodes"),
        (Episodes, {"gate": {"bounds": [1, 0]}}, "bounds"),
        (Games, {"gate": {"bounds": [0, 1]}}, "gate.bounds"),
        (Episodes, floor("return", at_least=2, at_most=1), "at_least"),
    ],
)
def test_what_cannot_apply_is_refused_by_key(section, settings, key):
    with pytest.raises(ValidationError) as refusal:
        section.model_validate(settings)
    assert refusal.value.errors()[0]["ctx"]["error"].key == key


@pytest.mark.parametrize(
    ("section", "settings", "kind"),
    [
        (
            Games,
            {"opponents": ["greedy", "gtp:gnugo"], **floor("greedy", at_least=1)},
            "sequential",
        ),
        (Episodes, floor("return", under=-5, at_most=0.01), "paired"),
        (Metrics, {"gate": {"pairs": 1}, **floor("validation_error", at_most=7)}, "metric"),
    ],
)
def test_auto_picks_the_gate_by_referee(section, settings, kind):
    assert (made := section.model_validate(settings)).gate_kind(made.judging) == kind


def test_games_and_episodes_have_default_lengths_of_their_own():
    assert (Games().gate.pairs, Episodes().gate.pairs) == (200, 300)
    assert Episodes.model_validate({"gate": {"pairs": 40}}).gate.pairs == 40
    strict = Episodes.model_validate({"gate": {"alpha": 0.01}}).gate.pairs
    assert 0.99**strict <= 0.01 < 0.99 ** (strict - 20)
