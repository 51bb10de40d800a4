"""Goal-conditioned behaviour cloning, as the loop sees it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from sparring.acting.referee import PolicyReferee
from sparring.arena.referees import Referee
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.spaces import Continuous
from sparring.experience.chunks import ChunkWriter
from sparring.experience.columns import ColumnChunk
from sparring.learner.optimiser import build_optimiser
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.methods.base import Experience, Method, Policy, Shard
from sparring.methods.goal import collecting, statistics
from sparring.methods.goal.acting import make_policy, step_by_step
from sparring.methods.goal.batches import training_sources
from sparring.methods.goal.held_out import HeldOut
from sparring.methods.goal.network import GoalAgent
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import data_signature
from sparring.methods.goal.task import GoalEnv
from sparring.methods.goal.training import GoalTrainer, GoalUpdate
from sparring.methods.workloads import (
    Workload,
    episodes_workload,
    narrowed,
    split,
    update_workload,
)


class Goal(Method[GoalRecipe]):
    @cached_property
    def agent(self) -> GoalAgent:
        return GoalAgent(
            self.recipe, self.task.signature if self.task else data_signature(self.recipe)
        )

    @cached_property
    def task(self) -> GoalEnv | None:
        return GoalEnv(self.recipe, testing=False) if self.recipe.env else None

    def initial_state(self, key: jax.Array) -> State:
        params = self.agent.init(key)
        return State(params, build_optimiser(self.recipe.train).init(params["network"]))

    def adopt_data(self, state: State, experience: Experience) -> State:
        found = dict(state.params["statistics"])
        sources = training_sources(self.recipe.data, experience.ingested(ColumnChunk))
        if chunks := [chunk for own in sources.values() for chunk in own]:
            found = {name: statistics.pooled(chunks, name) for name in found}
        elif self.task and isinstance(space := self.task.actions, Continuous):
            found["action"] = statistics.of_bounds(np.array(space.low), np.array(space.high))
        return state._replace(params=state.params | {"statistics": found})

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        recipe, task = self.recipe, self.task
        assert task is not None
        if recipe.collect.pretrain and recipe.ingests and shard.untrained:
            # A few lucky episodes would get all the weight of successes.
            ChunkWriter(ColumnChunk, shard.out).close()
            return {"episodes": 0, "steps": 0, "successes": 0}
        policy = step_by_step(self.agent, task, recipe.collect.temperature)
        count = shard.share(recipe.collect.episodes, recipe.collect.shards)
        return collecting.collect(task, policy, params, count, shard)

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        return GoalTrainer(self.agent, experience, seed)

    def workloads(self, stage: str, state: State, mesh: Mesh) -> list[Workload]:
        recipe, update = self.recipe, GoalUpdate(self.agent)
        if stage == "train":
            return [update_workload(update, recipe.train, state, update.example_batch())]
        if task := self.task:
            policy = step_by_step(self.agent, task, 0.0)
            return [episodes_workload(stage, recipe, policy, task, state.params, mesh)]
        batch = split(narrowed(mesh), update.example_batch(), recipe.train.batch_size)
        program = jax.jit(self.agent.errors), (state.params, batch)
        calls = 2 * recipe.evaluate.validation_batches  # for the challenger and the champion
        return [Workload("held-out batch", *program, calls, "Lower train.batch_size.")]

    def policy(self) -> Policy:
        policy = make_policy(
            self.agent, self.task, float(self.recipe.evaluate.actions == "sampled")
        )
        interface = self.task.env.interface if self.task else None
        if interface is None:
            return policy
        chunked = self.recipe.actions.chunk > 1
        decode = jax.vmap(interface.decode, 1, 1) if chunked else interface.decode

        def act(*given: Any) -> tuple[Tree, Tree]:
            actions, carry = policy.act(*given)
            return decode(actions), carry

        return replace(policy, act=act)

    def network_policy(self) -> Policy:
        return make_policy(self.agent, self.task, 0.0)

    def contest_policy(self, greedy: bool) -> Policy | None:
        return step_by_step(self.agent, self.task, float(not greedy)) if self.task else None

    def referee(self, experience: Experience) -> Referee:
        return self._episodes() if self.recipe.env else HeldOut(self.agent, experience)

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        if not self.recipe.env:
            raise InputError(f"'{self.recipe.name}' learnt from data alone: it has no env to play.")
        return self._episodes().play(params, seed, options)

    def _episodes(self) -> PolicyReferee:
        task = GoalEnv(self.recipe, testing=True)
        return PolicyReferee(
            lambda greedy: task.runner(step_by_step(self.agent, task, float(not greedy))),
            self.recipe.evaluate.actions,
            score="success",
        )
