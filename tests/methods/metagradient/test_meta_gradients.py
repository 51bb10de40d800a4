"""The trainer's meta-gradients against central differences of the equations, written out again."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from sparring.learner.trainer import Step
from sparring.methods.metagradient.agent import MetaAgent
from sparring.methods.metagradient.batches import Trajectories
from sparring.methods.metagradient.trainer import MetaGradientTrainer
from tests.support.metagradient import once, small

STEPS, ROWS, BATCHES = 4, 6, 4
EVERYTHING = [
    "meta.learn=[discount, gae_lambda, policy_weight, value_weight, entropy_weight]",
    "meta.outer={discount: 0.97, gae_lambda: 0.9, value_weight: 0.3, entropy_weight: 0.02}",
    "train.learning_rate=0.05",
]
CONDITIONED = ["model.actor.discount_embedding=2", "model.critic.discount_embedding=2"]
CASES = {
    "mgrl-outer-rmsprop": [
        *CONDITIONED,
        "algorithm.normalize_advantages=true",
        "meta.mgrl.kl_weight=0.7",
        "train.clip_norm=0.1",
    ],
    "mgrl-adam-on-a-board": [
        "meta.outer_critic=false",
        "meta.outer.normalize_advantages=true",
        "meta.min_discount=0.5",
        "train.optimizer=adam",
    ],
    "bmg-outer-sgd": [
        *CONDITIONED,
        "meta.algorithm=bmg",
        "meta.bmg={steps: 2, policy_weight: 2.0, value_weight: 0.4}",
        "meta.bmg.target={optimizer: adam, learning_rate: 0.02, weight_decay: 0.0}",
        "train.optimizer=sgd",
    ],
    "bmg-rmsprop": [
        "meta.algorithm=bmg",
        "meta.outer_critic=false",
        "meta.bmg={match: first, value_weight: 0.4}",
    ],
}


class Replaying(MetaGradientTrainer):
    """Is handed fixed batches in turn. Its carry notes which actor asked for each."""

    def __init__(self, method, batches):
        self.agent = MetaAgent(method.recipe, method.env, jnp.float64)
        super().__init__(method.recipe, method.env, self.agent)
        self.batches = batches

    def sample(self, params, discount, actors, key):
        turn, askers = actors
        askers = askers.at[turn].set(jax.lax.stop_gradient(optax.tree.sum(params["actor"])))
        return (turn + 1, askers), jax.tree.map(lambda leaf: jnp.asarray(leaf)[turn], self.batches)


def random_batches(shape):
    generator = np.random.default_rng(0)
    size = (BATCHES, STEPS, ROWS)
    observation, final = generator.normal(size=(2, *size, *shape))
    ending = generator.choice(3, size, p=[0.6, 0.2, 0.2])
    goes_on = ending[:, :-1] == 0
    final[:, :-1][goes_on] = observation[:, 1:][goes_on]
    action, reward = generator.integers(4, size=size), generator.normal(size=size)
    return Trajectories(observation, action, reward, ending == 1, ending == 2, final, {})


def optimiser(settings):
    rate = settings.learning_rate
    step = {
        "sgd": optax.sgd(rate),
        "rmsprop": optax.rmsprop(rate, decay=0.9),
        "adam": optax.adam(rate, eps_root=1e-8),
    }[settings.optimizer]
    return optax.chain(optax.clip_by_global_norm(settings.clip_norm or np.inf), step)


def descend(settings, loss, params, stored):
    """One step of Optax's own optimiser, from the moments in the trainer's state."""
    fresh = optimiser(settings).init(params)
    moments = jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(stored[1]))
    updates, _ = optimiser(settings).update(jax.grad(loss)(params), moments)
    return optax.apply_updates(params, updates)


def kl(logits, others):
    mine, theirs = jax.nn.log_softmax(logits), jax.nn.log_softmax(others)
    return (jnp.exp(mine) * (mine - theirs)).sum(-1).mean()


class Equations:
    """No stop-gradient here: what is constant is computed from `held` values, passed apart."""

    def __init__(self, recipe, trainer, state):
        self.recipe, self.agent, self.state = recipe, trainer.agent, state
        self.batches = [jax.tree.map(lambda x, i=i: x[i], trainer.batches) for i in range(BATCHES)]
        self.params = trainer.agent.trainable(state.params)
        self.held = self.hyper(state.extra.hyper)
        self.primed = recipe.meta.outer.model_dump()

    def hyper(self, raw):
        low = self.recipe.meta.min_discount
        return {name: jnp.log1p(jnp.exp(z)) for name, z in raw.items()} | {
            "discount": low + (1 - low) / (1 + jnp.exp(-raw["discount"])),
            "gae_lambda": 1 / (1 + jnp.exp(-raw["gae_lambda"])),
        }

    def logits(self, params, observation):
        return self.agent.policy(params, observation, self.held["discount"]).logits

    def value(self, params, observation, critic="critic"):
        return self.agent.value(critic, params, observation, self.held["discount"])

    def advantage(self, critic, held_params, batch, hyper):
        now = self.value(held_params, batch.observation, critic)
        then = self.value(held_params, batch.final_observation, critic)
        errors = batch.reward + hyper["discount"] * ~batch.terminated * then - now
        decay = hyper["discount"] * hyper["gae_lambda"] * ~(batch.terminated | batch.truncated)
        rows = [0]
        for t in reversed(range(STEPS)):
            rows.insert(0, errors[t] + decay[t] * rows[0])
        return jnp.stack(rows[:-1])

    def value_loss(self, critic, params, held_params, batch, hyper):
        target = self.advantage(critic, held_params, batch, hyper)
        target += self.value(held_params, batch.observation, critic)
        return ((target - self.value(params, batch.observation, critic)) ** 2).mean()

    def three_terms(self, params, held_params, batch, hyper, held, critic, normalise):
        advantage = self.advantage(critic, held_params, batch, hyper)
        if normalise:
            constant = self.advantage(critic, held_params, batch, held)
            advantage = (advantage - constant.mean()) / jnp.sqrt(constant.var() + 1e-5)
        log_probs = jax.nn.log_softmax(self.logits(params, batch.observation))
        taken = (log_probs * np.eye(4)[batch.action]).sum(-1)
        return (
            -hyper["policy_weight"] * (advantage * taken).mean()
            + hyper["value_weight"] * self.value_loss("critic", params, held_params, batch, hyper)
            + hyper["entropy_weight"] * (jnp.exp(log_probs) * log_probs).sum(-1).mean()
        )

    def inner_step(self, start, batch, hyper):
        def loss(params):
            normalise = self.recipe.algorithm.normalize_advantages
            total = self.three_terms(params, start, batch, hyper, self.held, "critic", normalise)
            if self.recipe.meta.outer_critic:
                outer = self.value_loss("outer_critic", params, start, batch, self.primed)
                total += self.held["value_weight"] * outer
            return total

        return descend(self.recipe.train, loss, start, self.state.opt_state)

    def outer_loss(self, params, held_params, batch):
        critic = "outer_critic" if self.recipe.meta.outer_critic else "critic"
        primed, normalise = self.primed, self.primed["normalize_advantages"]
        return self.three_terms(params, held_params, batch, primed, primed, critic, normalise)

    def stepped(self, raw):
        return self.inner_step(self.params, self.batches[0], self.hyper(raw))

    def path(self, first):
        """The parameters that gather each batch, and for BMG its target."""
        path, bmg = [self.params, first], self.recipe.meta.bmg
        if self.recipe.meta.algorithm == "bmg":
            for batch in self.batches[1 : bmg.steps]:  # Only with SGD, which has no moments.
                path.append(self.inner_step(path[-1], batch, self.held))
            last = path[-1]
            path.append(
                descend(
                    bmg.target or self.recipe.train,
                    lambda params: self.outer_loss(params, last, self.batches[bmg.steps]),
                    last,
                    self.state.extra.target_opt_state,
                )
            )
        return path

    def objective(self, params, path):
        meta = self.recipe.meta
        if meta.algorithm == "mgrl":
            seen = self.batches[1].observation
            moved = kl(self.logits(params, seen), self.logits(self.params, seen))
            return self.outer_loss(params, path[1], self.batches[1]) + meta.mgrl.kl_weight * moved
        seen = self.batches[meta.bmg.steps + 1].observation
        if meta.bmg.match == "first":
            seen = self.batches[meta.bmg.steps].observation[0]
        policies = kl(self.logits(path[-1], seen), self.logits(params, seen))
        values = ((self.value(path[-1], seen) - self.value(params, seen)) ** 2).mean()
        return meta.bmg.policy_weight * policies + meta.bmg.value_weight * values


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_meta_gradients_match_central_differences(case):
    env = "{name: snake, size: 2}" if case.endswith("board") else "{name: tmazev1}"
    method = small(*EVERYTHING, *CASES[case], env=env)
    recipe, width = method.recipe, 1e-5
    with jax.enable_x64():
        trainer = Replaying(method, random_batches(method.env.observation.shape))
        state = jax.tree.map(
            lambda leaf: np.asarray(leaf, float if leaf.dtype.kind == "f" else None),
            once(trainer.initial_state)(jax.random.key(0)),
        )
        update = once(trainer.update)
        arguments = (0, np.zeros(BATCHES)), None, Step(jax.random.key(0), 0)
        # After a first update the optimisers have moments, and no bias is exactly zero.
        state = jax.device_get(update(state, *arguments)[0])
        after, (turns, askers), metrics = jax.device_get(update(state, *arguments))

        @once
        def written_out(raws):
            equations = Equations(recipe, trainer, state)
            stepped = jax.vmap(equations.stepped)(raws)
            path = equations.path(jax.tree.map(lambda leaf: leaf[0], stepped))
            return jax.vmap(equations.objective, (0, None))(stepped, path), path

        shifts = width * np.concatenate([np.zeros((1, 5)), np.eye(5), -np.eye(5)])
        raws = {
            name: state.extra.hyper[name] + shifts[:, i] for i, name in enumerate(recipe.learned)
        }
        losses, path = jax.device_get(written_out(raws))

    slopes = [metrics[f"meta_gradient/{name}"] for name in recipe.learned]
    assert np.abs(slopes).min() > 1e-9
    np.testing.assert_allclose(slopes, (losses[1:6] - losses[6:]) / (2 * width), rtol=1e-4)
    np.testing.assert_allclose(metrics["meta_loss"], losses[0], rtol=1e-5)

    # θ₁ is kept, whatever came after it, and each batch is gathered by the newest parameters.
    kept = trainer.agent.trainable(after.params)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), kept, path[1])
    sums = [sum(leaf.sum() for leaf in jax.tree.leaves(params["actor"])) for params in path]
    assert turns == len(path) - (recipe.meta.bmg.match == "first")
    np.testing.assert_allclose(askers[:turns], sums[:turns], atol=1e-6)
    if recipe.meta.algorithm == "bmg":
        assert after.extra.target_opt_state[-1].count == after.opt_state[-1].count == 2
