"""One update of the soft actor-critic from a batch of the replay."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from sparring.envs.base import Environment, Observation
from sparring.learner.gradients import apply_gradients, gradients
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Numbers, Step
from sparring.methods.actor_learner.learner import Learner
from sparring.methods.actor_learner.ring import Replayed
from sparring.methods.actor_learner.settings import Replay
from sparring.methods.sac import losses
from sparring.methods.sac.actions import NEVER
from sparring.methods.sac.network import Networks, with_unit_weights, with_values_moved
from sparring.methods.sac.settings import SacRecipe
from sparring.networks.distributions import Distribution
from sparring.networks.moments import Moments, merged, no_moments

_REMEMBERED = {"observations": 2000, "values": 200}
"""Running statistics forget over so many batches, and so follow a world that changes."""
_TEMPERATURE_RATE = 3e-3
_COLDEST, _HOTTEST = 1e-4, 10.0
_SLOWEST, _FASTEST = 0.04, 2.0
"""Times the learning rate, for single decisions whose rewards are all chance, or not at all."""
_FIRST_LOGS = 3.0
"""Times the learning rate, while new networks learn from logs of long episodes."""
_MANY_AMOUNTS = 10


class Rows(NamedTuple):
    """What the losses read."""

    batch: Replayed
    wanted: jax.Array  # [N], the standardised target of the critics
    noise: jax.Array  # [N, M]


class SacLearner(Learner):
    """`params` holds the trained weights, their running `average` and the `statistics`.

    The average acts, and gives the critics' targets. `extra` holds the log-temperatures.
    """

    untrained = ("average", "statistics")

    def __init__(self, recipe: SacRecipe, env: Environment) -> None:
        super().__init__(recipe, env)
        self.networks = Networks(recipe, env)
        self._actions = self.networks.actions
        production = recipe.production
        self._explores = bool(production and production.explore and not recipe.data.sources)

    def asks_for(self) -> Replay:
        replay: Replay = self.recipe.replay
        return replay

    def numbers(self) -> dict[str, float]:
        recipe, cloning = self.recipe, self.recipe.algorithm.cloning
        numbers = {"learning_rate": recipe.train.learning_rate, **dict(recipe.algorithm)}
        if not self._explores:
            return numbers | {"choice_cloning": cloning}
        # The server's even draws try every legal choice, and cover a few amounts well.
        share = min(self._actions.amount_size / _MANY_AMOUNTS, 1)
        return numbers | {"choice_cloning": 0.0, "cloning": share * cloning}

    def data_pace(self, state: State) -> float:
        is_new = state.params["statistics"]["values"]["count"] == 0
        return _FIRST_LOGS if is_new and not self._explores else 1.0

    def init(self, key: jax.Array) -> State:
        seen = jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), self.env.observation)
        weights = self.networks.initial_weights(key, seen)
        parts = self.networks.measurements(seen).items()
        statistics = {name: no_moments(x.shape[1:]) for name, x in parts}
        statistics["values"] = no_moments(())
        if self._actions.choice_size:
            made = jnp.zeros(self._actions.choice_shape)
            statistics["choices"] = {"made": made, "cloning": jnp.zeros(())}
        if not self._actions.bounded.all():
            zeros = jnp.zeros(self._actions.amount_size)
            statistics["units"] = {"centre": zeros, "scale": zeros + 1}
        kinds = {"choice": self._actions.choice_size, "amount": self._actions.amount_size}
        return State(
            weights | {"average": weights, "statistics": statistics},
            build_optimiser(self.recipe.train).init(weights),
            {kind: jnp.zeros(()) for kind, size in kinds.items() if size},
        )

    def policy(
        self, params: Tree, memory: Tree, observation: Observation, first: jax.Array
    ) -> tuple[Tree, Distribution, jax.Array]:
        proposal, value = self._proposed(params, observation, 0.0)
        units = params["statistics"].get("units")
        return memory, self._actions.distribution(proposal, units), value

    def update(self, state: State, batch: Replayed, step: Step) -> tuple[State, Metrics]:
        numbers, train = step.numbers, self.recipe.train
        noise = jax.random.normal(step.key, (2, len(batch.reward), self._actions.amount_size))
        later = self._proposed(state.params, batch.next_observation, noise[0])[1]
        returns = batch.returns(later, numbers["discount"])
        weights, average, statistics = self._restandardised(state.params, batch, returns)
        statistics |= self._of_actions(state.params["statistics"], batch, numbers)
        values = statistics["values"]
        rows = Rows(batch, (returns - values["mean"]) / _scale(values), noise[1])

        def loss(weights: Tree, rows: Rows) -> tuple[jax.Array, Metrics]:
            features = self.networks.features(weights, statistics, rows.batch.observation)
            taken = self._actions.taken(rows.batch.action, statistics.get("units"))
            found = self.networks.values(weights, features, taken)
            critic_loss = ((found - rows.wanted) ** 2).mean()
            # The actor learns as well from half of the rows, and leaves the encoder to the critics.
            seen, half = jax.tree.map(lambda x: x[: (len(x) + 1) // 2], (features, rows))
            actor_loss, metrics = self._actor_loss(
                weights, statistics, stop_gradient(seen), half, state.extra, numbers, critic_loss
            )
            if rows.batch.single is not None:
                metrics["explained"] = found.mean(0).var()
            return critic_loss + actor_loss, metrics | {"critic_loss": critic_loss}

        grads, metrics = gradients(loss, weights, rows, train.accumulate)
        rate = numbers["learning_rate"]
        if batch.single is not None:  # The more of the rewards is chance, the less a batch tells.
            rate *= jnp.maximum(_FASTEST * metrics["explained"], _SLOWEST)
        elif batch.cloned is not None:
            # One action changes little of a long episode's value, and slow critics never see it.
            rate *= 1 + (numbers["data_pace"] - 1) * batch.cloned.all() * (~batch.terminated).mean()
        optimiser = build_optimiser(
            train, steps_per_update=self.recipe.replay.updates, learning_rate=rate
        )
        weights, opt_state, _ = apply_gradients(optimiser, state._replace(params=weights), grads)
        weights = with_unit_weights(weights)
        average = optax.incremental_update(weights, average, numbers["averaging"])
        temperatures = {}
        for kind, before in state.extra.items():
            lack = metrics.pop(f"{kind}_wanted") - metrics[f"{kind}_entropy"]
            after = before + _TEMPERATURE_RATE * lack.clip(-1, 1)
            temperatures[kind] = after.clip(jnp.log(_COLDEST), jnp.log(_HOTTEST))
            metrics[f"{kind}_temperature"] = jnp.exp(before)
        params = weights | {"average": average, "statistics": statistics}
        return State(params, opt_state, temperatures), metrics | {"value": returns.mean()}

    def appraise(self, params: Tree, batch: Replayed, numbers: Numbers) -> jax.Array:
        average, statistics = params["average"], params["statistics"]
        later = self._proposed(params, batch.next_observation, 0.0)[1]
        features = self.networks.features(average, statistics, batch.observation)
        taken = self._actions.taken(batch.action, statistics.get("units"))
        one = average | {"critics": {"0": average["critics"]["0"]}}
        values = statistics["values"]
        found = values["mean"] + _scale(values) * self.networks.values(one, features, taken)[0]
        return jnp.stack([batch.returns(later, numbers["discount"]), found])

    def _proposed(self, params: Tree, observation: Observation, noise: Any) -> tuple[Any, Any]:
        """The averaged policy, and the lower critic's value of it, in the rewards' units."""
        average, statistics = params["average"], params["statistics"]
        features = self.networks.features(average, statistics, observation)
        proposal, guess = self.networks.proposals(average, features, observation)
        if choices := statistics.get("choices"):
            # Training alone does not order the choices that a new mask may leave.
            tried = losses.tried(guess.logits, self._actions.legal(observation), **choices)
            proposal = proposal._replace(logits=jnp.where(tried, proposal.logits, NEVER))
        both = self.networks.values(average, features, self._actions.drawn(proposal, noise))
        values = statistics["values"]
        return proposal, values["mean"] + _scale(values) * jnp.minimum(both[0], both[1])

    def _restandardised(
        self, params: Tree, batch: Replayed, returns: jax.Array
    ) -> tuple[Tree, Tree, dict[str, Moments]]:
        """Both sets of weights for new statistics, under which the critics mean what they did.

        This is Pop-Art (van Hasselt et al. 2016).
        """
        before = params["statistics"]
        statistics = {
            name: _followed(before[name], values, _REMEMBERED["observations"])
            for name, values in self.networks.measurements(batch.observation).items()
        }
        old = before["values"]
        new = statistics["values"] = _followed(old, returns, _REMEMBERED["values"])
        # New critics know nothing that is worth keeping, and start at the mean of their targets.
        kept = (old["count"] > 0) / _scale(new)
        moves = kept * _scale(old), kept * (old["mean"] - new["mean"])
        weights = {name: params[name] for name in params["average"]}
        return *(with_values_moved(w, *moves) for w in (weights, params["average"])), statistics  # type: ignore[return-value]

    def _of_actions(self, before: Tree, batch: Replayed, numbers: Numbers) -> Tree:
        """The statistics of the actions that were taken, by which a policy keeps to its logs."""
        only_logs, found = batch.cloned is not None and batch.cloned.all(), {}
        if "choices" in before:
            taken = self._actions.taken(batch.action)
            found["choices"] = {
                "made": jnp.maximum(before["choices"]["made"], taken.chances.max(0)),
                "cloning": jnp.asarray(only_logs * numbers["choice_cloning"], float),
            }
        if "units" in before:  # They are set once, while the networks know nothing.
            first = only_logs & (before["values"]["count"] == 0)
            logged = self._actions.units_of(batch.action)
            found["units"] = optax.tree.where(first, logged, before["units"])
        return found

    def _actor_loss(
        self,
        weights: Tree,
        statistics: Tree,
        features: jax.Array,
        rows: Rows,
        temperatures: Tree,
        numbers: Numbers,
        critic_loss: jax.Array,
    ) -> tuple[jax.Array, Metrics]:
        actions, batch, critics = self._actions, rows.batch, stop_gradient(weights)
        own, guess = self.networks.proposals(weights, features, batch.observation)
        drawn = actions.drawn(own, rows.noise)
        taken = actions.taken(batch.action, statistics.get("units"))
        slopes = jax.grad(lambda action: self.networks.values(critics, features, action).sum())(
            stop_gradient(drawn)
        )
        found, cloning = {}, jnp.zeros(len(features))
        if actions.choice_size:
            allowed = jnp.broadcast_to(actions.legal(batch.observation), own.logits.shape)
            if batch.cloned is not None:
                made = statistics["choices"]["made"]
                tried = losses.tried(guess.logits, allowed, made, numbers["choice_cloning"])
                allowed = jnp.where(batch.cloned[:, None, None], tried, allowed)
                # With amounts, what was logged is a density, and no chance of the choices.
                known = batch.cloned & (actions.amount_size == 0)
                logged = jnp.where(known, batch.log_prob, jnp.nan)
                cloning += losses.choice_guess_loss(guess.logits, taken.chances, logged)
            settings = jnp.exp(temperatures["choice"]), numbers["choice_entropy"]
            found["choice"] = losses.choice_loss(own.logits, slopes.chances, allowed, *settings)
        if actions.amount_size:
            policy = actions.in_unit_bounds(own.gaussian)
            settings = jnp.exp(temperatures["amount"]), numbers["amount_entropy"]
            found["amount"] = losses.amount_loss(policy, drawn.amounts, slopes.amounts, *settings)
            if batch.cloned is not None:
                mode, chosen = actions.evenly(policy.mode()), actions.evenly(taken.amounts)
                # Where the policy's amounts get tried, the critics learn of their mistakes.
                pull = numbers["cloning"], 0 if self._explores else batch.cloned.all() * critic_loss
                cloning += losses.straying_loss(mode, guess.gaussian, slopes.amounts, *pull)
                cloning += losses.amount_guess_loss(guess.gaussian, chosen)
        loss, metrics = jnp.stack([each.loss for each in found.values()]).sum(), Metrics()
        for kind, each in found.items():
            metrics |= {f"{kind}_entropy": each.entropy, f"{kind}_wanted": each.wanted_entropy}
        if batch.cloned is not None:
            metrics["cloning_loss"] = jnp.where(batch.cloned, cloning, 0).mean()
            loss += metrics["cloning_loss"]
        return loss, metrics


def _followed(moments: Moments, values: jax.Array, batches: int) -> Moments:  # [N, ...]
    return merged(
        moments | {"count": moments["count"].clip(max=batches * len(values))}, values[None]
    )


def _scale(values: Moments) -> jax.Array:
    """The deviation of the targets, but no less than float32 resolves."""
    return jnp.sqrt(values["variance"] + (1e-4 * values["mean"]) ** 2 + 1e-24)
