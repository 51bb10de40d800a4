"""The method behind the presets `ppo` and `memory`."""

import json

from sparring.learner.programs import Program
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
