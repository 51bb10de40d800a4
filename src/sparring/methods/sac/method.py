"""The method `sac`."""

import json

from sparring.learner.programs import Program
from sparring.methods.actor_learner.method import LearnerMethod
from sparring.methods.sac.learner import SacLearner
from sparring.methods.sac.settings import SacRecipe


class SacMethod(LearnerMethod[SacRecipe]):
    learner_class = SacLearner
    reads_masks = True

    def shared_program(self) -> Program:
        """The recipe less its line, its seed and the learner's `numbers`, with the spaces."""
        values = self.recipe.to_json()
        del values["name"], values["seed"], values["generations"]
        del values["algorithm"], values["train"]["learning_rate"]
        return type(self), json.dumps([values, self.spaces()])
