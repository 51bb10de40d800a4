"""What a sort of referee can do. Recipes are checked against this before any referee exists."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Judging:
    """What a sort of referee can do, against which `check` validates the `evaluate` section.

    A plug-in's `Referee` may bring its own, with kinds of gate that its `gather` applies.
    """

    name: str
    """Evaluations store it as their `referee`."""
    evidence: str
    """What is judged by, as messages say it."""
    gates: tuple[str, ...]
    """The values that `evaluate.gate.kind` may have. The first is what `auto` means."""
    plays_games: bool = False
    """Contestants meet each other and `evaluate.opponents`, and have no score on their own."""
    plays_episodes: bool = False
    """An agent can play any number of episodes, whose seeds the gate chooses."""
    lower_is_better: bool = False
    """The scores are errors, whatever `evaluate.gate.lower_is_better` says."""
    estimates: bool = False
    """The scores are estimated from rows that only tonight's challenger is sure not to know."""

    @property
    def reads_data(self) -> bool:
        """Whether the evidence is stored data, of which a gate cannot ask for more."""
        return not (self.plays_games or self.plays_episodes)


_SHARED = ("no-worse", "threshold", "always")
GAMES = Judging("match", "two-player games", ("sequential", *_SHARED), plays_games=True)
EPISODES = Judging("episode", "episodes", ("paired", *_SHARED), plays_episodes=True)
HELD_OUT = Judging("metric", "held-out data", ("metric", *_SHARED), lower_is_better=True)
SAMPLES = Judging("samples", "a scorer's held-out files", ("paired", *_SHARED))
LOGGED = Judging("off-policy", "logged decisions", ("off-policy", *_SHARED), estimates=True)
NOTHING = Judging("nothing", "no evidence at all", ("none", "always"))

BUILT_IN = {each.name: each for each in (GAMES, EPISODES, HELD_OUT, SAMPLES, LOGGED, NOTHING)}
GATE_KINDS = ("auto", *(each.gates[0] for each in (GAMES, EPISODES, HELD_OUT, LOGGED)), *_SHARED)
TO_JUDGE = "name a scorer in evaluate.command, or a simulator in env"


def as_judging(given: Judging | str) -> Judging:
    """A class may give the name of a built-in one."""
    return BUILT_IN[given] if isinstance(given, str) else given
