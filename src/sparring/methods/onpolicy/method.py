"""The base of the on-policy methods."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sparring.acting.episodes import EpisodeRunner
from sparring.acting.exploration import Exploration, recorded_parts
from sparring.acting.masks import as_taken_by, keeping_to_mask
from sparring.acting.referee import PolicyReferee
from sparring.acting.rules import rule_policy, try_on_examples
from sparring.arena.referees import Referee
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.base import BadValueError, Environment
from sparring.envs.meter import CutShortError, OutOfStepsError, current_meter
from sparring.envs.stored import differences, record
from sparring.experience.recorder import Recorder
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.methods.base import Experience, Method, Policy, Shard
from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.methods.onpolicy.simulator import Demand
from sparring.methods.socket import Job, Written
from sparring.methods.workloads import (
    Workload,
    episodes_workload,
    kept_between_calls,
    narrowed,
    step_workload,
    update_workload,
)
from sparring.reporting import events
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store

R = TypeVar("R", bound=OnPolicyRecipe)

_TRIED_STEPS = 2000
_NO_DATA = Experience(cast(Store, None), [], [], 0)
_NEW_CARRY = "Start each episode with a new carry."


class OnPolicyMethod(Method[R]):
    """A method whose agent acts in the recipe's `env`. It comes with a referee, play and recording.

    A subclass defines `initial_state`, `trainer` and `acting`.
    """

    recipe_class = OnPolicyRecipe
    reads_masks = False
    """Whether the policy keeps to the mask by itself. If not, its illegal choices are replaced."""
    played_rule: str | None = None
    """For a baseline: the rule that acts in the network's place."""

    @classmethod
    def set_up(cls, recipe: R, store: Store, processes: int = 1) -> None:
        if recipe.env.on_host:
            # The host waits for every action, so handing it to another thread only costs time.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        super().set_up(recipe, store, processes)

    @abstractmethod
    def acting(self, greedy: bool) -> Policy:
        """The policy that takes the likeliest action, or the one that samples."""

    @cached_property
    def whole_env(self) -> Environment:
        """The environment of training, as checkpoints record it and policies are served in it."""
        return self.recipe.environment(testing=False).build_for_line(self.recipe.seed, False)

    @cached_property
    def env(self) -> Environment:
        """The environment that training acts in: without its mask, if the policy takes none."""
        return as_taken_by(self, self.whole_env) if self._guarded else self.whole_env

    @property
    def _guarded(self) -> bool:
        return not self.reads_masks and self.recipe.spaces_version > 1

    def _legally_acting(self, greedy: bool) -> Policy:
        policy = self.acting(greedy)
        return keeping_to_mask(policy, self.env) if self._guarded else policy

    @cached_property
    def test_env(self) -> Environment:
        """The environment of evaluation, with the changes of `evaluate.env`."""
        return self.recipe.environment(testing=True).build_for_line(self.recipe.seed, True)

    @property
    def dtype(self) -> Any:
        """The type that networks compute in."""
        return jnp.dtype(self.recipe.train.precision)

    def require_buildable(self, parent: Manifest | None, changed: list[str]) -> None:
        """`Recipe.try_out` has no JAX, and so leaves compiled environments to this."""
        super().require_buildable(parent, changed)
        if self.recipe.production:
            Exploration(recorded_parts(self.spaces()), self.recipe.production)
        evaluate = self.recipe.evaluate
        if self.recipe.spaces_version == 1 and self.recipe.env.on_host:
            self._warn_of_older_reading()
        if self.whole_env.compiled and (evaluate.env or evaluate.info_keys):
            ours, theirs = self.whole_env, self.test_env
            if (ours.observation, ours.actions) != (theirs.observation, theirs.actions):
                raise InputError("evaluate.env must leave observations and actions as they are.")
            theirs.require_info(evaluate.info_keys)

    def _warn_of_older_reading(self) -> None:
        newest = type(self)(self.recipe.model_copy(update={"spaces_version": 2}))
        try:
            found = differences(self.spaces(), newest.spaces())
        except InputError as error:
            found = [f"the environment is refused: {error}".rstrip(".")]
        if found:
            events.warn(
                "This line reads its environment as it did when it began (spaces_version 1). "
                f"In a new line, {'; '.join(found)}."
            )

    def rollout_steps(self) -> int:
        """The steps of each environment in one update."""
        with closing(self.trainer(_NO_DATA, Seed(0))) as trainer:
            return trainer.steps_per_row

    def workloads(self, stage: str, state: State, mesh: Mesh) -> list[Workload]:
        """A stage's programs. A subclass overrides this only if `trainer` reads stored data."""
        recipe, train = self.recipe, self.recipe.train
        if stage != "train":
            if not recipe.env.simulates or getattr(recipe.evaluate, "command", None):
                return []
            env = self.whole_env if stage == "collect" else self.test_env
            policy = self.contest_policy(greedy=True)
            return [episodes_workload(stage, recipe, policy, env, state.params, mesh)]
        with closing(self.trainer(_NO_DATA, Seed(0))) as trainer:
            if not trainer.on_host:
                return [update_workload(trainer, train, state, trainer.batch(0, range(1), None))]
            update = update_workload(trainer, train, state, self._one_rollout(trainer, state))
        acting = self.acting(greedy=False), self.env, state.params, narrowed(mesh)
        rows = train.batch_size // train.hosts
        parts = min(1 + trainer.overlaps, rows)
        sizes = math.ceil(rows / parts), parts * train.steps * trainer.steps_per_row
        advice = "Lower train.batch_size, or the network's size, since one chip acts with it all."
        step = step_workload(*acting, *sizes, advice, appraises=True)
        if train.shard_parameters and jax.device_count() > 1:
            step = replace(step, beside=kept_between_calls(update))  # It acts with a whole copy.
        return [update, step]

    def _one_rollout(self, trainer: Trainer, state: State) -> Tree:
        """Only the simulator knows all that a rollout holds, so one copy of it makes one."""
        return trainer.batch(0, range(1), self._initialiser()(jax.random.key(0)))

    def train_checkpoint(self, job: Job) -> Written | None:
        meter = current_meter()
        if math.isfinite(meter.left()):
            needed = Demand(self.recipe).training_steps() // self.recipe.train.hosts
            if (left := meter.left()) < needed:
                raise OutOfStepsError(
                    f"Training needs {needed:,} steps, and simulator.max_steps leaves this run "
                    f"{left:,.0f}. The next run starts it again."
                )
        written = super().train_checkpoint(job)
        if written and meter.deaths:
            written.details["simulator_deaths"] = meter.deaths
        return written

    def try_rule(self, rule: str) -> None:
        """Plays a baseline briefly, since a line that begins with a broken one is of no use."""
        policy = rule_policy(rule, self.whole_env, self._served(greedy=True))
        if not self.recipe.env.simulates:
            try_on_examples(policy, self.whole_env)
            return
        with closing(EpisodeRunner(policy, self.test_env, 1, _TRIED_STEPS)) as runner:
            runner.score(None, 1, Seed(self.recipe.seed, "baseline"))

    def describe(self) -> str:
        """The environment's part of `Policy.description`."""
        env = self.env
        return (
            f"Acts in `{self.recipe.env.name}`. {env.description}\n\n"
            f"An action is {env.actions.describe()}. {_NEW_CARRY}"
        )

    def spaces(self) -> dict[str, Any]:
        return record(self.whole_env)

    def policy(self) -> Policy:
        policy = self._served(greedy=self.recipe.evaluate.actions != "sampled")
        return rule_policy(self.played_rule, self.whole_env, policy) if self.played_rule else policy

    def contest_policy(self, greedy: bool) -> Policy:
        return self.policy() if self.played_rule else self._legally_acting(greedy)

    def probe_policy(self) -> Policy | None:
        return super().probe_policy() and self.policy()

    def network_policy(self) -> Policy:
        return self._served(greedy=True)

    def _served(self, greedy: bool) -> Policy:
        """The policy as users meet it, with the environment's own observations and actions."""
        policy = self._legally_acting(greedy)
        if (interface := self.whole_env.interface) is None:
            return policy
        label = getattr(self.recipe.env, "label", self.recipe.env.name)
        return policy.adapted(
            interface.encode,
            lambda action, _: interface.decode(action),
            observation=interface.observation,
            description=f"Acts in `{label}`. {interface.description} {_NEW_CARRY}",
            fault=interface.fault,
        )

    def referee(self, experience: Experience) -> Referee:
        return self._referee()

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        collect, returns = self.recipe.collect, []
        count = shard.share(collect.episodes, collect.shards)
        recorder = Recorder(shard, count, "episodes", ["train"])
        meter, cap = current_meter(), self.recipe.simulator_caps.max_copies
        greedy, cap = collect.actions == "greedy", cap and cap // collect.shards
        with (
            closing(self._runner(self.whole_env, greedy, cap=cap)) as runner,
            meter.at_most(Demand(self.recipe).recording_steps()),
        ):
            try:
                for played in runner.trajectories(params, count, shard.seed):
                    returns.append(played.reward.sum())
                    recorder.add("train", played, {"return": returns[-1]})
            except (BadValueError, CutShortError) as error:
                if not (meter.deaths or isinstance(error, CutShortError)):
                    raise
                # The plan is frozen: failing the step would stop the line here for good.
                events.warn(f"Only {len(returns)} of {count} episodes are recorded. {error}")
        deaths = {"simulator_deaths": meter.deaths} if meter.deaths else {}
        if not returns:
            return {"episodes": 0, "steps": 0} | deaths
        return recorder.close() | {"return": float(np.mean(returns, dtype=float))} | deaths

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        return self._referee().play(params, seed, options)

    def _referee(self) -> PolicyReferee:
        info, cap = self.recipe.evaluate.info_scores, self.recipe.simulator_caps.max_copies
        runner = partial(self._runner, self.test_env, info=info, cap=cap)
        return PolicyReferee(runner, self.recipe.evaluate.actions, self.recipe.env.score)

    def _runner(
        self, env: Environment, greedy: bool, info: Sequence[str] = (), cap: int | None = None
    ) -> EpisodeRunner:
        limits = self.recipe.env.most_copies, self.recipe.evaluate.max_steps
        return EpisodeRunner(self.contest_policy(greedy), env, *limits, info, cap)
