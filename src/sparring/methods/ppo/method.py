"""The method `ppo`."""

from functools import cached_property

import jax

from sparring.learner.state import State
from sparring.methods.memory.method import ActorCriticMethod
from sparring.methods.ppo.learning import NormalisingLearner
from sparring.methods.ppo.network import PpoNetwork
from sparring.methods.ppo.settings import PpoRecipe
from sparring.networks.encoders import check_encoder, usual_encoder
from sparring.networks.moments import no_moments


class Ppo(ActorCriticMethod[PpoRecipe]):
    @cached_property
    def network(self) -> PpoNetwork:
        model, env = self.recipe.model, self.env
        encoder = usual_encoder(env.observation) if model.encoder == "auto" else model.encoder
        check_encoder(encoder, env.observation)
        shared = model.sequence.model_copy(update={"encoder": encoder})
        return PpoNetwork(
            shared, env.actions, self.dtype, env.masked, self.units, model, env.one_hot
        )

    @cached_property
    def learner(self) -> NormalisingLearner:
        return NormalisingLearner(self.recipe, self.network)

    def initial_state(self, key: jax.Array) -> State:
        return super().initial_state(key)._replace(extra={"returns": no_moments(())})
