"""The method of a `Learner`."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import jax
import jax.numpy as jnp

from sparring.arena.referees import NoReferee, Referee
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.spaces import limits
from sparring.experience.logged import held_out_rows
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.learner.transforms import require_selected
from sparring.methods.actor_learner.learner import Learner
from sparring.methods.actor_learner.logs import present_rows
from sparring.methods.actor_learner.replay import ReplayTrainer
from sparring.methods.actor_learner.settings import Replay, ReplayRecipe
from sparring.methods.actor_learner.trainer import LearnerTrainer, going_on, remembers
from sparring.methods.base import Experience, Policy
from sparring.methods.external.referee import command_referee
from sparring.methods.logged_referee import LoggedReferee
from sparring.methods.onpolicy.method import OnPolicyMethod, R

_LARGEST = float(jnp.finfo(jnp.float32).max)


class LearnerMethod(OnPolicyMethod[R]):
    """Trains, judges, records and serves the `Learner` that a subclass names as `learner_class`."""

    learner_class: ClassVar[type[Learner]]
    """The subclass of `Learner` that holds the method's mathematics."""

    @cached_property
    def learner(self) -> Learner:
        """The one instance of `learner_class`, built for this recipe and its environment."""
        learner = self.learner_class(self.recipe, self.env)
        name, wanted = type(learner).__name__, learner.asks_for()
        if not isinstance(wanted, Replay):
            if wanted.steps % wanted.chunks:
                raise InputError(f"{name} asks for {wanted}. Make the chunks divide the steps.")
        elif not (isinstance(self.recipe, ReplayRecipe) and wanted == self.recipe.replay):
            raise InputError(
                f"{name} asks for a replay that its recipe does not keep. Base the recipe on "
                "sparring.api.ReplayRecipe, and return self.recipe.replay from asks_for."
            )
        elif remembers(learner):
            raise InputError(f"{name} has a memory, but a replay gives single steps. Use Rollouts.")
        return learner

    def initial_state(self, key: jax.Array) -> State:
        memory = {"memory": self.learner.initial_memory(1)}
        require_selected(self.recipe.train.transforms.state, memory, "train.transforms.state")
        return self.learner.init(key)

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        trainer: Trainer
        if isinstance(wanted := self.learner.asks_for(), Replay):
            trainer = ReplayTrainer(self.learner, experience, seed, self._guarded)
        else:
            trainer = LearnerTrainer(self.learner, wanted, seed, self._guarded)
        if program := self.shared_program():
            # A compiled environment is part of the update, and may have been built from the seed.
            trainer.program = program, self.env.compiled and self.env
        return trainer

    def _one_rollout(self, trainer: Trainer, state: State) -> Tree:
        if isinstance(trainer, LearnerTrainer):
            return trainer.rollout_without_weights(state.params)
        return super()._one_rollout(trainer, state)

    def referee(self, experience: Experience) -> Referee:
        if getattr(self.recipe.evaluate, "command", None):
            return command_referee(self.recipe, experience)
        if isinstance(self.recipe, ReplayRecipe) and self.recipe.judged_off_policy:
            name = self.recipe.name
            return LoggedReferee(
                self.recipe, lambda _: held_out_rows(experience, present_rows(experience, name))
            )
        return super().referee(experience) if self.recipe.env.simulates else NoReferee()

    def contest_policy(self, greedy: bool) -> Policy:
        program = None if self.played_rule else self.shared_program()
        return replace(super().contest_policy(greedy), program=program and (program, greedy))

    def acting(self, greedy: bool) -> Policy:
        learner, env = self.learner, self.env
        flagged = not learner.first_only_clears and remembers(learner)

        def initial_carry(count: int) -> Tree:
            memory = learner.initial_memory(count)
            return {"memory": memory, "begun": jnp.zeros(count, bool)} if flagged else memory

        def decide(params: Tree, carry: Tree, observation: Tree) -> tuple[Tree, Tree, jax.Array]:
            if not flagged:
                return learner.policy(params, carry, observation, going_on(observation))
            first = ~carry["begun"]
            memory, policy, value = learner.policy(params, carry["memory"], observation, first)
            return {"memory": memory, "begun": jnp.ones_like(first)}, policy, value

        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            carry, policy, _ = decide(params, carry, observation)
            action = policy.mode() if greedy else policy.sample(key)
            if (bounds := limits(env.actions)) is not None:
                action = jnp.clip(action, *bounds.clip(-_LARGEST, _LARGEST).astype("float32"))
            return action, carry

        return Policy(
            act, initial_carry, env.observation, self.describe(), lambda *now: decide(*now)[1:]
        )
