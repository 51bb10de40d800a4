"""The user's scorer as a referee: in which forms a champion plays, and whose fault a failure is.

`params` and the scorer's code each hold a part of the world and a part of how a checkpoint acts,
and Sparring cannot tell which part an edit has changed. So a champion plays in every combination.
An agent of Sparring's own always acts by its own recipe, and so has only one form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from typing import Any

from sparring.arena.evidence import Contestant, Records, UnsoundError
from sparring.arena.faults import RefereeError
from sparring.arena.referees import EpisodeReferee, MetricReferee, Referee
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.methods.external.command import CommandError
from sparring.methods.external.scoring import Scorer, Scoring, StoredFolder
from sparring.methods.external.settings import merged
from sparring.recipe.base import SettingError
from sparring.recipe.changes import changed_keys
from sparring.recipe.code import is_stored
from sparring.recipe.sections.judging import SAMPLES
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line

_MOST_KEYS_NAMED = 8


@dataclass(frozen=True)
class _Form(Contestant):
    """A checkpoint with the scorer that plays it."""

    scorer: Scorer | None = None


def _stored(agent: Contestant) -> StoredFolder:
    if isinstance(agent.params, StoredFolder):
        return agent.params
    return StoredFolder(agent.agent.store, agent.agent.manifest)


def _named_keys(own: dict[str, object], tonights: dict[str, object]) -> str:
    """Those that differ, or nothing."""
    keys = list(changed_keys(own, tonights)) or list(own) * (own != tonights)
    more = len(keys) - _MOST_KEYS_NAMED
    return ", ".join(keys[:_MOST_KEYS_NAMED]) + f" and {more} more keys" * (more > 0)


class _ByCommand(Referee):
    def __init__(self, recipe: Any, experience: Experience) -> None:
        self._recipe = recipe
        self._line, self._generation = Line(experience.store, recipe.name), experience.generation
        self._scoring = Scoring(recipe, experience)
        self._compared = self.compared_score(recipe.evaluate)
        self._tonights = Scorer(
            recipe.code,
            recipe.evaluate.command,
            merged({} if recipe.runs_in_process else recipe.params, recipe.evaluate.params),
            [self._compared, *(floor.score for floor in recipe.evaluate.floors)],
        )
        self._notes: list[str] = []

    def _scores(self, agent: Contestant, seeds: Sequence[int]) -> Records:
        scorer = self._scorer(agent)
        try:
            return self._scoring.play(_stored(agent), scorer, seeds)
        except CommandError as error:
            self._require_working_scorer(agent, error, seeds)
            failure = error
        if not failure.ended_well:  # The simulator may have been away for that moment only.
            try:
                records = self._scoring.play(_stored(agent), scorer, seeds)
            except CommandError as error:
                failure = error
            else:
                self._notes.append(f"a call for {agent.name} failed once and was repeated")
                return records
        raise UnsoundError(f"{agent.name} cannot be scored: {failure.brief}") from failure

    def forms(self, rival: Contestant) -> list[Contestant]:
        if len(forms := self._forms(rival)) == 1:
            return [rival]
        keys = ", ".join(forms[-1].edits.values())
        self._notes.append(
            f"{rival.name} differs from tonight's recipe in {keys}, so it was tried both ways"
        )
        return [*forms]

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def close(self) -> None:
        self._scoring.close()

    def _forms(self, agent: Contestant) -> list[_Form]:
        """Its own code and tonight's, each with its own params and tonight's, where they differ.

        All are in the world of tonight's `evaluate.params`.
        """
        own, tonights, forms = self._own_scorer(agent), self._tonights, []
        edits = {
            "code": _named_keys(
                {"code": own.code, "evaluate.command": own.command},
                {"code": tonights.code, "evaluate.command": tonights.command},
            ),
            "params": _named_keys({"params": own.params}, {"params": tonights.params}),
        }
        parts = [part for part, keys in edits.items() if keys]
        for choice in product((False, True), repeat=len(parts)):
            taken = {part: edits[part] for part in compress(parts, choice)}
            ways = (("tonight's " if part in taken else "its own ") + part for part in parts)
            scorer = own if edits["code"] and "code" not in taken else tonights
            params = tonights.params if "params" in taken else own.params
            form = _Form(
                f"{agent.name} with {' and '.join(ways)}",
                agent.params,
                agent.recipe,
                agent.agent,
                replace(scorer, params=params),
                edits=taken,
                plausible="params" not in taken or not self._recipe.evaluate.params,
            )
            forms.append(form)
        return forms

    def _own_scorer(self, agent: Contestant) -> Scorer:
        if (own := agent.recipe).runs_in_process or not own.evaluate.command:
            return self._tonights
        # A folder in place of a hash is an override, which stands for tonight's code.
        code = own.code if own.code is None or is_stored(own.code) else self._tonights.code
        params = merged(own.params, self._recipe.evaluate.params)
        return Scorer(code, own.evaluate.command, params, [self._compared])

    def _scorer(self, agent: Contestant) -> Scorer:
        if isinstance(agent, _Form) and agent.scorer:
            return agent.scorer
        return replace(self._tonights, params=self._own_scorer(agent).params)

    @cached_property
    def _checkpoints(self) -> dict[int, Contestant]:
        """By generation: the line's champion, its head and the challenger."""
        store, registry = self._line.store, self._line.find_registry()
        numbers = [registry.champion, registry.head] if registry else []
        return {
            number: Contestant(
                f"{self._line.name}@{number}",
                StoredFolder(store, manifest),
                stored_recipe(store, manifest.recipe),
            )
            for number in [*numbers, self._generation]
            if (manifest := store.find_undamaged(self._line.id(number, "train")))
        }

    def _require_working_scorer(
        self, agent: Contestant, failure: CommandError, seeds: Sequence[int]
    ) -> None:
        """Returns if the scorer works for something else, so that the failure is the agent's."""
        others = [
            each
            for each in self._checkpoints.values()
            if each.params.manifest.id != _stored(agent).manifest.id
        ]
        own_forms = [self._scorer(form) for form in self._forms(agent)]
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
            scorers = map(self._scorer, self._forms(agent))
            yield from ((agent, scorer) for scorer in scorers if scorer != self._tonights)

    def _failure(
        self, agent: Contestant, scorer: Scorer, seeds: Sequence[int]
    ) -> CommandError | None:
        try:
            self._scoring.play(_stored(agent), scorer, seeds)
        except CommandError as error:
            return error
        return None


class CommandReferee(_ByCommand, EpisodeReferee):
    def run(self, agent: Contestant, episodes: int, seed: Seed) -> Records:
        return self._scores(agent, seed.numpy().choice(2**31, episodes, replace=False).tolist())


class HeldOutCommandReferee(_ByCommand, MetricReferee):
    """The scorer gets no seeds: drawing from the same data again would only feign more evidence."""

    judged_by = SAMPLES
    score = "return"

    def __init__(self, recipe: Any, experience: Experience) -> None:
        super().__init__(recipe, experience)
        self._known: dict[tuple[str, str], Records] = {}

    def samples(self, agent: Contestant) -> Records:
        if (key := (_stored(agent).manifest.id, repr(self._scorer(agent)))) not in self._known:
            self._known[key] = self._scores(agent, ())
        return self._known[key]

    def measure(self, agent: Contestant) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.samples(agent).items()}

    def records(self, agent: Contestant) -> Iterator[Records]:
        yield self.samples(agent)


def command_referee(recipe: Any, experience: Experience) -> Referee:
    """For a recipe whose `evaluate` is `Scored`, and has a command."""
    return (HeldOutCommandReferee if recipe.evaluate.data else CommandReferee)(recipe, experience)
