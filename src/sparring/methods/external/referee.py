"""The user's scorer as a referee: in which forms a champion plays, and whose fault a failure is.

`params` and the scorer's code each hold a part of the world and a part of how a checkpoint acts,
and Sparring cannot tell which part an edit has changed. It finds out by playing both ways.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparring.arena.evidence import Contestant, Records, UnsoundError
from sparring.arena.faults import RefereeError
from sparring.arena.intervals import mean_interval
from sparring.arena.referees import EpisodeReferee
from sparring.experience.base import Experience
from sparring.methods.external.command import CommandError
from sparring.methods.external.scoring import Scorer, Scoring, StoredFolder
from sparring.methods.external.settings import ExternalRecipe, merged
from sparring.recipe.base import SettingError
from sparring.recipe.changes import changed_keys
from sparring.recipe.code import is_stored
from sparring.recipe.loading import recipe_from_json
from sparring.seeds import Seed
from sparring.store.line import Line

_MOST_KEYS_NAMED = 8
_PROBE_EPISODES = 20
_OWN_PARAMS, _TONIGHTS_PARAMS = "its own params", "tonight's params"
_OWN_CODE, _TONIGHTS_CODE = "its own code", "tonight's code"


@dataclass(frozen=True)
class _Form(Contestant):
    """A checkpoint with the scorer that plays it."""

    scorer: Scorer | None = None


class CommandReferee(EpisodeReferee):
    def __init__(self, recipe: ExternalRecipe, experience: Experience) -> None:
        self._recipe, self._gate = recipe, recipe.evaluate.gate
        self._line, self._generation = Line(experience.store, recipe.name), experience.generation
        self._scoring = Scoring(recipe, experience.store)
        self._compared = self._gate.score or self.score
        self._tonights = Scorer(
            recipe.code,
            recipe.evaluate.command,
            merged(recipe.params, recipe.evaluate.params),
            [self._compared, *(floor.score for floor in recipe.evaluate.floors)],
        )
        self._probe = Seed(recipe.seed, experience.generation, "probe")
        self._notes: list[str] = []
        self._forms: dict[str, list[Contestant]] = {}

    def run(self, agent: Contestant, episodes: int, seed: Seed) -> Records:
        seeds = seed.numpy().choice(2**31, episodes, replace=False).tolist()
        scorer = self._scorer(agent)
        try:
            return self._scoring.play(agent.params, scorer, seeds)
        except CommandError as error:
            self._require_working_scorer(agent, error, seeds)
            failure = error
        if not failure.ended_well:  # The simulator may have been away for that moment only.
            try:
                records = self._scoring.play(agent.params, scorer, seeds)
            except CommandError as error:
                failure = error
            else:
                self._notes.append(f"a call for {agent.name} failed once and was repeated")
                return records
        raise UnsoundError(f"{agent.name} cannot be scored: {failure.brief}") from failure

    def forms(self, rival: Contestant) -> list[Contestant]:
        if (key := rival.params.manifest.id) not in self._forms:
            self._forms[key] = self._forms_that_count(rival)
        return self._forms[key]

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def close(self) -> None:
        self._scoring.close()

    def _forms_that_count(self, rival: Contestant) -> list[Contestant]:
        if len(forms := self._all_forms(rival)) == 1:
            return [rival]
        means = {way: self._probed(form) for way, form in forms.items()}
        played = {way: mean for way, mean in means.items() if mean is not None}
        note = f"{rival.name} differs from tonight's recipe in {self._differences(rival)}"
        if lost := [way for way in forms if way not in played]:
            note += f", cannot run with {' or with '.join(lost)}"
        others = [mean for way, mean in played.items() if way != _OWN_CODE]
        favoured = others and played.get(_OWN_CODE, -np.inf) > max(others)
        if favoured and self._loses_on_its_own_terms(forms[_OWN_CODE]):
            del played[_OWN_CODE]
            note += ", lost to the challenger when both ran its own code"
        self._notes.append(
            note + f", and was played with {' and with '.join(played)}" * bool(played)
        )
        return [forms[way] for way in played] or [rival]

    def _all_forms(self, agent: Contestant) -> dict[str, Contestant]:
        """By what each is played with. All are in the world of tonight's `evaluate.params`."""
        own, tonights = agent.recipe, self._tonights
        params = merged(own.params, self._recipe.evaluate.params)
        usual = replace(tonights, params=params)
        scorers = {_TONIGHTS_CODE: tonights}
        if usual != tonights:
            scorers = {_OWN_PARAMS: usual, _TONIGHTS_PARAMS: tonights}
        # A folder in place of a hash is an override, which stands for tonight's code.
        code = own.code if own.code is None or is_stored(own.code) else tonights.code
        if (code, own.evaluate.command) != (tonights.code, tonights.command):
            scorers[_OWN_CODE] = Scorer(code, own.evaluate.command, params, [self._compared])
        return {
            way: _Form(f"{agent.name} with {way}", agent.params, own, agent.agent, scorer)
            for way, scorer in scorers.items()
        }

    def _scorer(self, agent: Contestant) -> Scorer:
        if isinstance(agent, _Form) and agent.scorer:
            return agent.scorer
        return self._scorer(next(iter(self._all_forms(agent).values())))

    def _differences(self, rival: Contestant) -> str:
        def settings(scorer: Scorer) -> dict[str, object]:
            return {
                "code": scorer.code,
                "evaluate.command": scorer.command,
                "params": scorer.params,
            }

        own = self._all_forms(rival).get(_OWN_CODE, rival)
        keys = list(changed_keys(settings(self._scorer(own)), settings(self._tonights))) or [
            "params"
        ]
        more = len(keys) - _MOST_KEYS_NAMED
        return ", ".join(keys[:_MOST_KEYS_NAMED]) + f" and {more} more keys" * (more > 0)

    def _merit(self, agent: Contestant, episodes: int, seed: Seed) -> np.ndarray:
        """The gate's score, signed so that more is better."""
        values = self.run(agent, episodes, seed)[self._compared]
        return -values if self._gate.lower_is_better else values

    def _probed(self, form: Contestant) -> float | None:
        """Its mean merit in a few episodes that no verdict counts. None if it cannot run."""
        try:
            episodes = min(_PROBE_EPISODES, self._gate.episode_pairs)
            return float(self._merit(form, episodes, self._probe).mean())
        except UnsoundError:
            return None

    def _loses_on_its_own_terms(self, form: Contestant) -> bool:
        """Whether the challenger is shown to be better when both run the champion's own scorer.

        Then the edit has not won it its lead, and has only made the world harder. To hold it to
        the champion's scores from the easier world would stop the line for good.
        """
        if not (challenger := self._checkpoints.get(self._generation)):
            return False
        guest = replace(form, name=f"{challenger.name} with older code", params=challenger.params)
        pairs, seed = self._gate.episode_pairs, self._probe.child("own terms")
        try:
            gains = self._merit(guest, pairs, seed) - self._merit(form, pairs, seed)
        except UnsoundError:
            return False
        interval = mean_interval(gains, shares=False)
        return interval is not None and interval[0] > self._gate.hurdle

    @cached_property
    def _checkpoints(self) -> dict[int, Contestant]:
        """By generation: the line's champion, its head and the challenger."""
        store, registry = self._line.store, self._line.find_registry()
        numbers = [registry.champion, registry.head] if registry else []
        return {
            number: Contestant(
                f"{self._line.name}@{number}",
                StoredFolder(store, manifest),
                recipe_from_json(manifest.recipe),
            )
            for number in [*numbers, self._generation]
            if (manifest := store.find_sound(self._line.id(number, "train")))
        }

    def _require_working_scorer(
        self, agent: Contestant, failure: CommandError, seeds: Sequence[int]
    ) -> None:
        """Returns if the scorer works for something else, so that the failure is the agent's."""
        others = [
            each
            for each in self._checkpoints.values()
            if each.params.manifest.id != agent.params.manifest.id
        ]
        own_forms = [self._scorer(form) for form in self._all_forms(agent).values()]
        controls = [
            *((each, self._tonights) for each in others),
            *((agent, scorer) for scorer in own_forms if scorer != self._scorer(agent)),
        ]
        failures = []
        for control, scorer in controls:
            if not (found := self._failure(control, scorer, seeds)):
                return
            failures.append(found.symptom)
        if failure.symptom not in failures and any(
            not self._failure(each, scorer, seeds) for each, scorer in self._older_forms(others)
        ):
            # The edit has outdated every control. Waiting would not help a bad checkpoint.
            raise SettingError(
                "command",
                f"since the recipe or its code was edited, it can score neither {agent.name} nor "
                f"an earlier checkpoint: {failure.brief}",
            )
        raise RefereeError(
            f"No checkpoint of '{self._line.name}' can be scored, so the challenger waits. Mend "
            f"the scorer or what it needs, and run again. {failure}"
        ) from failure

    def _older_forms(self, agents: list[Contestant]) -> Iterator[tuple[Contestant, Scorer]]:
        for agent in agents:
            scorers = map(self._scorer, self._all_forms(agent).values())
            yield from ((agent, scorer) for scorer in scorers if scorer != self._tonights)

    def _failure(
        self, agent: Contestant, scorer: Scorer, seeds: Sequence[int]
    ) -> CommandError | None:
        try:
            self._scoring.play(agent.params, scorer, seeds)
        except CommandError as error:
            return error
        return None
