"""The method behind the presets `ppo` and `memory`."""

import json
from dataclasses import replace

import jax

from sparring.acting.episodes import Policy
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.learner.programs import Program
from sparring.learner.trainer import Trainer
from sparring.methods.actor_critic.learner import ActorCriticLearner
from sparring.methods.actor_critic.settings import ActorCriticRecipe
from sparring.methods.actor_learner.method import LearnerMethod
from sparring.store.store import Store

_STEPS_IN_A_CALL, _MOST_IN_A_CALL = 8192, 16
"""Calling an update costs about as much as a hundred steps of a small environment."""


class ActorCriticMethod(LearnerMethod[ActorCriticRecipe]):
    learner_class = ActorCriticLearner
    reads_masks = True

    @classmethod
    def set_up(cls, recipe: ActorCriticRecipe, store: Store, processes: int = 1) -> None:
        super().set_up(recipe, store, processes)
        if recipe.train.overlap:
            jax.config.update("jax_cpu_enable_async_dispatch", True)

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        trainer = super().trainer(experience, seed)
        more = ("raise algorithm.minibatches",) if self.recipe.learning.kind == "ppo" else ()
        trainer.ways_to_shrink = (*more, "lower algorithm.rollout")
        if not trainer.on_host:
            fitting = _STEPS_IN_A_CALL // (self.recipe.train.batch_size * trainer.steps_per_row)
            trainer.updates_per_call = min(1 << max(fitting.bit_length() - 1, 0), _MOST_IN_A_CALL)
        return trainer

    def contest_policy(self, greedy: bool) -> Policy:
        small = self.learner.useful_devices() == 1
        return replace(super().contest_policy(greedy), one_device=small)

    def shared_program(self) -> Program:
        """The recipe less its line, its seed and the learner's `numbers`, with the spaces."""
        values, anneal = self.recipe.to_json(), self.recipe.algorithm.anneal
        del values["name"], values["seed"], values["generations"]
        for key in ("clip", "discount", "gae_lambda", "target_kl"):
            values["algorithm"][key] = values["algorithm"][key] is not None
        if not anneal or anneal.learning_rate is None:
            del values["train"]["learning_rate"]
        return type(self), json.dumps([values, self.spaces()])
