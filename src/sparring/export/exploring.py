"""A model that explores. The server answers with it, and the gate replays logs through it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sparring.acting.exploration import Exploration
from sparring.common.errors import InputError, SparringError
from sparring.envs.base import MASK
from sparring.export.models import TEXT, Arrays, Model, Spec
from sparring.recipe.sections.production import Production
from sparring.store.decisions.rows import OWN_COLUMNS

PROBABILITY, DECISION, GENERATION, EPISODE = "probability", "decision", "generation", "episode"
LOGGED = "action in the policy's form"
ROWS = 256
"""Of a call of the model in a replay."""


@dataclass(frozen=True, kw_only=True)
class Exploring(Model):
    """Its `run` also gives `LOGGED`, and leaves the output `decision` to the log."""

    production: Production

    def answer(self, inputs: Arrays) -> Arrays:
        """The model within has checked its outputs."""
        return self.run(inputs)


class Explorer:
    """Inputs and actions are arrays [N, ...] under the names that the server gives them."""

    def __init__(self, name: str, model: Model, exploration: Exploration) -> None:
        self.model, self.exploration = model, exploration
        self.observed = [key for key in model.inputs if key not in model.first_carry]
        """The inputs that are not memory."""
        self._mask = next((key for key in self.observed if key.split("/")[-1] == MASK), None)
        others = [key for key in model.outputs if key not in model.first_carry]
        alias = "actions" if "actions" in others else others[0] if len(others) == 1 else None
        self._sources = {key: key if key in others else alias or key for key in exploration.parts}
        self._require_fit(name)

    def served(self, production: Production) -> Exploring:
        model, exploration, random = self.model, self.exploration, np.random.default_rng()
        outputs = {key: Spec(part.shape, part.dtype) for key, part in exploration.parts.items()}
        outputs[PROBABILITY], outputs[DECISION] = Spec((), np.dtype(float)), Spec((), TEXT)
        outputs[GENERATION] = Spec((), np.dtype(np.int32))
        replaced = {*outputs, *self._sources.values()}
        outputs |= {key: spec for key, spec in model.outputs.items() if key not in replaced}
        generation = np.array([model.generation], np.int32)

        def run(inputs: Arrays) -> Arrays:
            answer = self.act(inputs, random)
            answer[LOGGED] = logged = exploration.to_policy_form(answer)
            answer[GENERATION] = generation.repeat(len(logged)) if len(logged) > 1 else generation
            return answer

        exploring = replace(model, outputs=outputs, run=run, acts="exploring")
        return Exploring(**vars(exploring), production=production)

    def act(self, inputs: Arrays, random: np.random.Generator) -> Arrays:
        """One step of the model. Its outputs have the action taken, and `probability`."""
        outputs = self.model.answer(inputs)
        actions, chance = self.exploration.act(self._chosen(outputs), self.mask(inputs), random)
        return {**outputs, **actions, PROBABILITY: chance}

    def mask(self, inputs: Arrays) -> np.ndarray | None:
        return inputs[self._mask] if self._mask else None

    def probability(
        self, inputs: Arrays, actions: Arrays, first: np.ndarray | None = None
    ) -> np.ndarray:
        """[N], the probability or density of logged actions. See `chosen` for `first`."""
        return self.exploration.probability(self.chosen(inputs, first), self.mask(inputs), actions)

    def chosen(self, inputs: Arrays, first: np.ndarray | None = None) -> Arrays:
        """What the agent would do unaided, for at least one logged row without its memory.

        An episode's rows are adjacent and in order, and `first` [N] marks where each begins. By
        default each row is an episode.
        """
        model = self.model
        seen = {key: np.asarray(inputs[key], model.inputs[key].dtype) for key in self.observed}
        count = len(seen[self.observed[0]])
        starts = np.arange(count)
        if first is not None and model.first_carry:
            starts = np.union1d(0, np.flatnonzero(first))
        ends, places, found = np.append(starts[1:], count), [], []
        for group in range(0, len(starts), ROWS):
            rows, stops = starts[group : group + ROWS], ends[group : group + ROWS]
            carry = {key: start.repeat(len(rows), 0) for key, start in model.first_carry.items()}
            while len(rows):
                outputs = model.answer({key: array[rows] for key, array in seen.items()} | carry)
                places.append(rows)
                found.append(self._chosen(outputs))
                going = rows + 1 < stops
                rows, stops = rows[going] + 1, stops[going]
                carry = {key: outputs[key][going] for key in carry}
        order = np.argsort(np.concatenate(places))
        return {key: np.concatenate([each[key] for each in found])[order] for key in self._sources}

    def _chosen(self, outputs: Arrays) -> Arrays:
        chosen = {key: outputs[source] for key, source in self._sources.items()}
        if self.model.platform != "jax":  # Sparring's own agents keep to their spaces.
            for key, part in self.exploration.parts.items():
                values = chosen[key].reshape(len(chosen[key]), -1)
                fits = values.shape[1] == len(part.low)
                if not fits or (part.flagged & ((values < part.low) | (values > part.high))).any():
                    raise SparringError(f"'{key}' came out as no member of production.action.")
        return chosen

    def _require_fit(self, name: str) -> None:
        model = self.model
        for key, part in self.exploration.parts.items():
            spec = model.outputs.get(self._sources[key])
            if not spec or (-1 not in spec.shape and math.prod(spec.shape) != len(part.low)):
                given = ", ".join(f"'{each}' is {spec}" for each, spec in model.outputs.items())
                raise InputError(
                    f"To explore, {name} needs the output '{key}', as "
                    f"{Spec(part.shape, part.dtype)}, but {given}. Mend production.action or "
                    "the model."
                )
        if taken := (OWN_COLUMNS | {DECISION}).intersection(model.inputs):
            raise InputError(
                f"The decision log has its own '{min(taken)}'. Rename that input of {name}."
            )
        flags = self.exploration.flags
        if self._mask and flags and math.prod(model.inputs[self._mask].shape) != flags:
            raise InputError(f"The input '{self._mask}' of {name} must have {flags} flags.")
