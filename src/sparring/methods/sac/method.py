"""The method `sac`."""

from sparring.methods.actor_learner.method import LearnerMethod
from sparring.methods.sac.learner import SacLearner
from sparring.methods.sac.settings import SacRecipe


class SacMethod(LearnerMethod[SacRecipe]):
    learner_class = SacLearner
    reads_masks = True
