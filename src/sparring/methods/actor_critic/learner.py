"""One update of A2C or PPO from a rollout, which is replayed from the memories stored with it."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sparring.acting.actor import Gathered
from sparring.acting.rollouts import Rollout, swap_leading
from sparring.envs.base import Environment, Observation
from sparring.learner import devices
from sparring.learner.gradients import gradients
from sparring.learner.operations import operations
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Numbers, Step
from sparring.methods.actor_critic.losses import Targets, actor_critic_loss
from sparring.methods.actor_critic.network import build_network
from sparring.methods.actor_critic.settings import ActorCriticRecipe
from sparring.methods.actor_learner.learner import Acted, Learner
from sparring.methods.actor_learner.settings import Rollouts
from sparring.methods.onpolicy.advantages import accumulated, next_values
from sparring.networks.agent import STATISTICS
from sparring.networks.cpu.shuffle import shuffles
from sparring.networks.distributions import Distribution
from sparring.networks.moments import merged, no_moments, scaled
from sparring.networks.normalizer import standardise
from sparring.networks.per_device import mean_per_device

_OPERATIONS_FOR_A_CHIP = 20 * 10**9
"""In each gradient step. A chip is done with fewer before the chips have summed their gradients."""
_COPIES_FOR_A_CHIP = 1024
"""Of a compiled environment, whose steps may cost far more than the network."""


class Sequences(NamedTuple):
    """N = B × chunks pieces of L steps."""

    memory: Tree  # [N, ...]
    observation: Observation  # [N, L, ...]
    first: jax.Array  # [N, L]
    targets: Targets  # [N, L, ...]


def discounted_so_far(
    before: jax.Array,  # [B]
    rows: Rollout,  # [B, T, ...]
    discount: jax.Array | float,
) -> tuple[jax.Array, jax.Array]:
    """R = γR + r within an episode: what goes on to the next rollout, and each step's [B, T]."""

    def step(earlier: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, ended = now
        total = discount * earlier + reward
        return jnp.where(ended, 0, total), total

    after, totals = jax.lax.scan(
        step, before, (rows.reward.T, (rows.terminated | rows.truncated).T)
    )
    return after, totals.T


class ActorCriticLearner(Learner):
    """PPO or A2C, as `algorithm.kind` says."""

    untrained = (STATISTICS,)
    first_only_clears = True

    def __init__(self, recipe: ActorCriticRecipe, env: Environment) -> None:
        super().__init__(recipe, env)
        self.network = build_network(recipe, env)
        self._train, self._algorithm = recipe.train, recipe.learning
        self._keeps_returns = recipe.normalizes_returns is not None
        self._minibatches = self._algorithm.minibatches if self._algorithm.kind == "ppo" else 1

    def asks_for(self) -> Rollouts:
        steps, chunks = self._algorithm.rollout, self._algorithm.chunks
        return Rollouts(steps, chunks, final_observations=False, overlap=self._train.overlap)

    def useful_devices(self) -> int | None:
        """As many accelerators as have enough to do. A CPU is several devices only by request."""
        if jax.device_count() == 1:
            return None
        most = jax.device_count() - self._train.overlap
        if jax.default_backend() == "cpu":
            return most if self._train.overlap else None
        steps = self._train.batch_size * self._algorithm.rollout // self._minibatches
        learning = 3 * steps * self._operations // _OPERATIONS_FOR_A_CHIP
        acting = self._train.batch_size // _COPIES_FOR_A_CHIP if self.env.compiled else 0
        return min(max(learning, acting, 1), most)

    @cached_property
    def _operations(self) -> int:
        """Of acting on one observation. A gradient takes about twice as many more."""

        def act(params: Tree) -> Any:
            seen = jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), self.env.observation)
            return self.network.act(params, self.initial_memory(1), seen)

        init = partial(self.network.initial_params, observation=self.env.observation)
        return operations(act, jax.eval_shape(init, jax.random.key(0)))

    def numbers(self) -> dict[str, float]:
        """The loss's weights and a schedule's ends stay constants of the compiled program.

        The compiler folds them into other constants, so as arguments they would change results.
        """
        algorithm = self._algorithm
        return {
            "least_ratio": 1 - algorithm.clip,
            "most_ratio": 1 + algorithm.clip,
            "learning_rate": self._train.learning_rate,
            "discount": algorithm.discount,
            "discount_times_lambda": algorithm.discount * algorithm.gae_lambda,
            "target_kl": algorithm.target_kl or 0.0,
        }

    def init(self, key: jax.Array) -> State:
        params = self.network.initial_params(key, self.env.observation)
        extra = {"returns": no_moments(())} if self._keeps_returns else None
        return State(params, self.optimiser().init(params), extra)

    def optimiser(self, learning_rate: jax.Array | None = None) -> optax.GradientTransformation:
        algorithm = self._algorithm
        # The optimiser counts its own steps, of which a PPO update makes many.
        each = algorithm.epochs * algorithm.minibatches if algorithm.kind == "ppo" else 1
        return build_optimiser(self._train, steps_per_update=each, learning_rate=learning_rate)

    def initial_memory(self, count: int) -> Tree:
        return self.network.initial_memory(count)

    def policy(
        self, params: Tree, memory: Tree, observation: Observation, first: jax.Array
    ) -> tuple[Tree, Distribution, jax.Array]:
        return self.network.act(params, memory, observation, first)

    def begin(self, count: int) -> jax.Array | None:
        """The discounted return so far of each environment's episode."""
        return jnp.zeros(count) if self._keeps_returns else None

    def observe(
        self, state: State, running: Tree, gathered: Gathered, step: Step
    ) -> tuple[State, Tree, Gathered]:
        """Divides the rewards by the running deviation of the return."""
        if not self.recipe.normalizes_returns:
            return state, running, gathered
        rows = gathered.rollout
        running, totals = discounted_so_far(running, rows, step.numbers["discount"])
        returns = merged(state.extra["returns"], totals)
        gathered = gathered._replace(rollout=rows._replace(reward=scaled(returns, rows.reward)))
        return state._replace(extra={"returns": returns}), running, gathered

    def update(self, state: State, batch: Gathered, step: Step) -> tuple[State, Metrics]:
        statistics, numbers = state.params.get(STATISTICS), self._annealed(step)
        if self._train.overlap:
            sequences = self._caught_up(state.params, batch, numbers)
        else:
            sequences = self.sequences(batch, numbers)
        if self._algorithm.kind == "a2c":
            loss = partial(self._loss, numbers)
            grads, metrics = gradients(loss, state.params, sequences, self._train.accumulate)
            state, metrics = self._descend(state, grads, metrics, numbers)
        else:
            count, learn = len(sequences.first), partial(self._ppo_step, sequences, numbers)
            orders = shuffles(step.key, self._algorithm.epochs, count)
            minibatches = orders.reshape(-1, count // self._algorithm.minibatches)
            (state, _), each = jax.lax.scan(learn, (state, jnp.bool(False)), minibatches)
            metrics = {name: values.mean() for name, values in each.items()}
        if statistics:
            # Only now, since the update must see the rollout as the policy saw it when it acted.
            seen = self.network.measurements(batch.rollout.observation)
            statistics = {name: merged(statistics[name], values) for name, values in seen.items()}
            state = state._replace(params=state.params | {STATISTICS: statistics})
        targets = sequences.targets
        metrics["explained_variance"] = 1 - targets.advantage.var() / targets.value.var()
        return state, metrics | {key: numbers[key] for key in ("learning_rate", "entropy_weight")}

    def _annealed(self, step: Step) -> Numbers:
        """The numbers of this update, with the entropy weight among them."""
        numbers = {**step.numbers, "entropy_weight": jnp.asarray(self._algorithm.entropy_weight)}
        if anneal := self._algorithm.anneal:
            for name, start, end in (
                ("learning_rate", self._train.learning_rate, anneal.learning_rate),
                ("entropy_weight", self._algorithm.entropy_weight, anneal.entropy_weight),
            ):
                if end is not None:
                    schedule = optax.polynomial_schedule(start, end, anneal.power, anneal.updates)
                    numbers[name] = schedule(step.count)
        return numbers

    def sequences(self, gathered: Gathered, numbers: Numbers) -> Sequences:
        """Cuts the rollout into its chunks, each with its targets."""
        algorithm, rows = self._algorithm, gathered.rollout
        rollout: Rollout = swap_leading(rows)
        values = rollout.extras.value
        following = next_values(values, gathered.last_value, rollout.final_value, rollout.truncated)
        # Multiplying inside `where` rounds as `advantages` does when its discount is a constant.
        later = jnp.where(rollout.terminated, 0, numbers["discount"] * following)
        errors = rollout.reward * algorithm.reward_scale + later - values
        ended = rollout.terminated | rollout.truncated
        if rollout.idle is not None:  # Such a step ends an episode, so its advantage is 0 too.
            errors = jnp.where(rollout.idle, 0, errors)
        advantage = accumulated(errors, ended, numbers["discount_times_lambda"])
        targets = Targets(rows.action, rows.extras.log_prob, advantage.T, (advantage + values).T)
        count = rows.first.shape[0] * algorithm.chunks
        return Sequences(
            jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), gathered.memory),
            *jax.tree.map(
                lambda leaf: leaf.reshape(count, algorithm.chunk_steps, *leaf.shape[2:]),
                (rows.observation, rows.first, targets),
            ),
        )

    def _caught_up(self, params: Tree, gathered: Gathered, numbers: Numbers) -> Sequences:
        """For steps that an older policy μ took: the decoupled objective of Hilton et al. (2022).

        The clip and `kl` measure from today's policy π, and each step counts π / μ times.
        Advantages come from today's critic, or news of a reward would travel back half as fast.
        """

        def appraised(part: Sequences) -> Acted:  # [N, L]
            policy, value, targets = self._replayed(params, part)
            return Acted(policy.log_prob(targets.action).T, value.T)

        rows, count = gathered.rollout, self._minibatches * self._train.accumulate
        old = self.sequences(gathered, numbers)
        parts = swap_leading(jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]), old))
        now = swap_leading(jax.lax.map(appraised, parts))
        now = jax.tree.map(lambda leaf: leaf.reshape(rows.first.shape), now)
        # What follows a time limit or the rollout was not kept. Its value moves as the last step's.
        moved = now.value - rows.extras.value
        rows = rows._replace(extras=now, final_value=rows.final_value + moved)
        last_value = gathered.last_value + moved[:, -1]
        new = self.sequences(gathered._replace(rollout=rows, last_value=last_value), numbers)
        weight = jnp.exp(new.targets.log_prob - old.targets.log_prob)
        return new._replace(targets=new.targets._replace(weight=weight))

    def _replayed(self, params: Tree, part: Sequences) -> tuple[Distribution, jax.Array, Targets]:
        """The policy, the values and the targets, all [L, N, ...]."""
        observation, first, targets = swap_leading(part[1:])
        outputs: Any = self.network.apply({"params": params}, part.memory, observation, first)
        return outputs[1], outputs[2], targets

    def _loss(self, numbers: Numbers, params: Tree, part: Sequences) -> tuple[jax.Array, Metrics]:
        def loss(params: Tree, own: Sequences) -> tuple[jax.Array, Metrics]:
            return actor_critic_loss(*self._replayed(params, own), self._algorithm, numbers)

        total, metrics = mean_per_device(loss, params, part)
        return total, metrics

    def _descend(
        self, state: State, grads: Tree, metrics: Metrics, numbers: Numbers
    ) -> tuple[State, Metrics]:
        rate, anneal = numbers["learning_rate"], self._algorithm.anneal
        annealed = anneal is not None and anneal.learning_rate is not None
        optimiser = self.optimiser(None if annealed else rate)
        updates, opt_state = optimiser.update(grads, state.opt_state, state.params)
        if annealed:  # Scaling the updates anneals the groups that have rates of their own, too.
            updates = optax.tree.scale(rate / self._train.learning_rate, updates)
        state = state._replace(
            params=optax.apply_updates(state.params, updates), opt_state=opt_state
        )
        return state, metrics | {"gradient_norm": optax.tree.norm(grads)}

    def _ppo_step(
        self, whole: Sequences, numbers: Numbers, carry: tuple[State, jax.Array], chosen: jax.Array
    ) -> tuple[tuple[State, jax.Array], Metrics]:
        """One minibatch. The carry says whether `target_kl` has stopped the update."""
        (before, stopped), mesh = carry, devices.training_mesh(self._train, self.useful_devices())
        part = jax.tree.map(lambda leaf: leaf[chosen], whole)
        if mesh.size > 1 and len(chosen) % mesh.size == 0:
            # Left alone, the compiler has every device compute the whole minibatch.
            part = jax.lax.with_sharding_constraint(part, devices.by_rows(mesh, part))
        targets = part.targets._replace(advantage=standardise(part.targets.advantage))
        loss, part = partial(self._loss, numbers), part._replace(targets=targets)
        grads, metrics = gradients(loss, before.params, part, self._train.accumulate)
        after, metrics = self._descend(before, grads, metrics, numbers)
        if self._algorithm.target_kl is not None:
            stopped |= metrics["kl"] > numbers["target_kl"]
            after = optax.tree.where(stopped, before, after)
            metrics["skipped"] = stopped
        return (after, stopped), metrics
