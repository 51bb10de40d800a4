"""The method behind the presets `ppo` and `memory`."""

from sparring.methods.actor_critic.learner import ActorCriticLearner
from sparring.methods.actor_critic.settings import ActorCriticRecipe
from sparring.methods.actor_learner.method import LearnerMethod


class ActorCriticMethod(LearnerMethod[ActorCriticRecipe]):
    learner_class = ActorCriticLearner
    reads_masks = True
