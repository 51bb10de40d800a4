"""One update: an A2C step, and a step of its hyper-parameters along the meta-gradient."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from sparring.acting.actor import Actor
from sparring.acting.rollouts import Actors
from sparring.common.seeds import Seed
from sparring.envs.base import Environment
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Step, Trainer
from sparring.methods.metagradient.agent import MetaAgent
from sparring.methods.metagradient.batches import Trajectories, pick, sample_batch
from sparring.methods.metagradient.hyper import Hyper, Raw, current, initial_raw
from sparring.methods.metagradient.losses import Losses
from sparring.methods.metagradient.settings import MetaGradientRecipe


class Extra(NamedTuple):
    """`State.extra`."""

    hyper: Raw
    meta_opt_state: Tree
    target_opt_state: Tree
    """Of BMG's step on the outer loss, whose gradients have a scale of their own."""


class Stepped(NamedTuple):
    """What an update has made so far."""

    state: State  # with trainable parameters only
    actors: Actors
    metrics: Metrics


class MetaGradientTrainer(Trainer):
    untrained = ("discount",)

    def __init__(self, recipe: MetaGradientRecipe, env: Environment, agent: MetaAgent) -> None:
        def act(given: Tree, memory: Tree, seen: jax.Array, _: jax.Array, draw: jax.Array) -> Any:
            params, discount = given
            return pick(agent.policy(params, seen, discount).logits, draw), memory, ()

        self._recipe, self._agent, self._actor = recipe, agent, Actor(env, Seed(recipe.seed), act)
        self._losses = Losses(recipe, agent)
        self._inner_optimiser = build_optimiser(recipe.train, root_epsilon=1e-8)
        self._target_optimiser = build_optimiser(recipe.target_optimisation, root_epsilon=1e-8)
        self._meta_optimiser = build_optimiser(recipe.meta, root_epsilon=recipe.meta.root_epsilon)

    def initial_state(self, key: jax.Array) -> State:
        recipe = self._recipe
        params, raw = self._agent.initial_params(key), initial_raw(recipe)
        extra = Extra(
            raw,
            self._meta_optimiser.init(raw) if raw else None,
            self._target_optimiser.init(params) if recipe.meta.algorithm == "bmg" else None,
        )
        published = self._agent.published(params, recipe.algorithm.discount)
        return State(published, self._inner_optimiser.init(params), extra)

    def begin(self, state: State, key: jax.Array) -> Actors:
        return self._actor.start(key, self._recipe.train.batch_size)

    def update(
        self, state: State, carry: Actors, batch: None, step: Step
    ) -> tuple[State, Actors, Metrics]:
        recipe, raw = self._recipe, state.extra.hyper
        before = current(recipe, raw)
        start = Stepped(state._replace(params=self._agent.trainable(state.params)), carry, {})
        if recipe.learned:
            objective = self._mgrl if recipe.meta.algorithm == "mgrl" else self._bmg
            (loss, (state, carry, metrics)), slopes = jax.value_and_grad(
                lambda raw: objective(start, current(recipe, raw), step.key), has_aux=True
            )(raw)
            meta = State(raw, state.extra.meta_opt_state)
            raw, opt_state, _ = apply_gradients(self._meta_optimiser, meta, slopes)
            state = state._replace(extra=state.extra._replace(hyper=raw, meta_opt_state=opt_state))
            metrics |= {"meta_loss": loss}
            metrics |= {f"hyper/{name}": getattr(before, name) for name in raw}
            metrics |= {f"meta_gradient/{name}": slope for name, slope in slopes.items()}
        else:
            state, carry, metrics = self._inner_step(start, before, jax.random.fold_in(step.key, 0))
        metrics["env_steps_per_update"] = jnp.float32(recipe.steps_per_update)
        params = self._agent.published(state.params, current(recipe, raw).discount)
        return state._replace(params=params), carry, metrics

    def sample(
        self, params: Tree, discount: Any, actors: Actors, key: jax.Array
    ) -> tuple[Actors, Trajectories]:
        return sample_batch(self._actor, self._recipe.rollout, (params, discount), actors, key)

    def _inner_step(self, start: Stepped, hyper: Hyper, key: jax.Array) -> Stepped:
        """θ → θ₁, differentiable in `hyper` through the loss and the optimiser."""
        params = start.state.params
        actors, batch = self.sample(params, hyper.discount, start.actors, key)
        grads, metrics = gradients(partial(self._losses.inner, hyper=hyper), params, batch)
        metrics |= {"gradient_norm": optax.tree.norm(stop_gradient(grads)), **batch.episodes}
        return Stepped(apply_gradients(self._inner_optimiser, start.state, grads), actors, metrics)

    def _mgrl(self, start: Stepped, hyper: Hyper, key: jax.Array) -> tuple[jax.Array, Stepped]:
        """The outer loss of θ₁, on experience that θ₁ gathers itself."""
        state, actors, metrics = self._inner_step(start, hyper, jax.random.fold_in(key, 0))
        discount = stop_gradient(hyper.discount)
        actors, batch = self.sample(state.params, discount, actors, jax.random.fold_in(key, 1))
        loss, outer_metrics = self._losses.outer(state.params, batch, discount)
        if weight := self._recipe.meta.mgrl.kl_weight:
            new, old = (
                self._agent.policy(params, batch.observation, discount)
                for params in (state.params, start.state.params)
            )
            loss += weight * new.kl(old).mean()
        return loss, Stepped(state, actors, metrics | outer_metrics)

    def _bmg(self, start: Stepped, hyper: Hyper, key: jax.Array) -> tuple[jax.Array, Stepped]:
        """The distance from θ₁ to a target that has trained on from there."""
        bmg = self._recipe.meta.bmg
        state, actors, metrics = self._inner_step(start, hyper, jax.random.fold_in(key, 0))

        hyper, ahead = stop_gradient((hyper, Stepped(state, actors, {})))
        discount = hyper.discount
        ahead = jax.lax.fori_loop(
            1,
            bmg.steps,
            lambda index, ahead: self._inner_step(
                ahead, hyper, jax.random.fold_in(key, index)
            )._replace(metrics={}),
            ahead,
        )
        params = ahead.state.params
        actors, batch = self.sample(
            params, discount, ahead.actors, jax.random.fold_in(key, bmg.steps)
        )
        grads, outer = gradients(partial(self._losses.outer, discount=discount), params, batch)
        target, target_opt_state, _ = apply_gradients(
            self._target_optimiser, State(params, state.extra.target_opt_state), grads
        )

        observation = batch.observation[0]
        if bmg.match == "fresh":
            last_key = jax.random.fold_in(key, bmg.steps + 1)
            actors, batch = self.sample(target, discount, actors, last_key)
            observation = batch.observation
        loss = self._distance(target, state.params, observation, discount)
        state = state._replace(extra=state.extra._replace(target_opt_state=target_opt_state))
        return loss, Stepped(state, actors, metrics | {"outer_advantage": outer["outer_advantage"]})

    def _distance(
        self, target: Tree, params: Tree, observation: jax.Array, discount: Any
    ) -> jax.Array:
        bmg, agent = self._recipe.meta.bmg, self._agent
        wanted, policy = (agent.policy(each, observation, discount) for each in (target, params))
        distance = bmg.policy_weight * wanted.kl(policy).mean()
        if bmg.value_weight:
            goal, value = (
                agent.value("critic", each, observation, discount) for each in (target, params)
            )
            distance += bmg.value_weight * jnp.mean((goal - value) ** 2)
        return distance
