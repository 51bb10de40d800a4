"""The method behind the presets `ppo` and `memory`."""

import json
from dataclasses import replace

from sparring.acting.episodes import Policy
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.learner.programs import Program
from sparring.learner.trainer import Trainer
from sparring.methods.actor_critic.learner import ActorCriticLearner
from sparring.methods.actor_critic.settings import ActorCriticRecipe
from sparring.methods.actor_learner.method import LearnerMethod


class ActorCriticMethod(LearnerMethod[ActorCriticRecipe]):
    learner_class = ActorCriticLearner
    reads_masks = True

    def shared_program(self) -> Program:
        """The recipe less its line, its seed and the learner's `numbers`, with the spaces."""
        values, anneal = self.recipe.to_json(), self.recipe.algorithm.anneal
        del values["name"], values["seed"], values["generations"]
        for key in ("clip", "discount", "gae_lambda", "target_kl"):
            values["algorithm"][key] = values["algorithm"][key] is not None
        if not anneal or anneal.learning_rate is None:
            del values["train"]["learning_rate"]
        return type(self), json.dumps([values, self.spaces()])

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        trainer = super().trainer(experience, seed)
        # A compiled environment is part of the update, and may have been built from the seed.
        trainer.program = self.shared_program(), self.env.compiled and self.env
        return trainer

    def contest_policy(self, greedy: bool) -> Policy:
        policy = super().contest_policy(greedy)
        return replace(
            policy, program=None if self.played_rule else (self.shared_program(), greedy)
        )
