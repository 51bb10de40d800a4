"""Episodes in the environment: the champion's attempts at goals, and the demonstrator's."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import jax

from sparring.common.seeds import Seed
from sparring.data.formats import Episode
from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.experience.chunks import ChunkWriter
from sparring.experience.columns import ColumnChunk
from sparring.experience.recorder import Recorder, Trajectory
from sparring.learner.state import Tree
from sparring.methods.base import Policy, Shard
from sparring.methods.goal import pictures
from sparring.methods.goal.data_settings import COLLECTED, FAILURE, SUCCESS
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature, is_picture
from sparring.methods.goal.task import GoalEnv

_RLDS_NAMES = {"image": "image_0", "state": "state", "achieved": "achieved_goal"}


def to_episode(played: Trajectory, signature: Signature) -> Episode:
    columns = played.observation | {"action": signature.encode(played.action)}
    return {
        name: [pictures.fit(x, shape) for x in columns[name]]
        if is_picture(shape)
        else columns[name]
        for name, shape in signature.shapes.items()
        if name != "goal" or played.success  # A failure shows no way to the goal that it was given.
    }


def collect(
    task: GoalEnv, policy: Policy, params: Tree, count: int, shard: Shard
) -> dict[str, Any]:
    """Writes chunks for training, and RLDS in SOAR's layout, which `data.sources` reads."""
    recorder = Recorder(shard, count, COLLECTED, [SUCCESS, FAILURE])
    chunks, successes = ChunkWriter(ColumnChunk, shard.out), 0
    with closing(task.runner(policy)) as runner:
        for played in runner.trajectories(params, count, shard.seed):
            split, seen = SUCCESS if played.success else FAILURE, played.observation
            renamed = {to: seen[name] for name, to in _RLDS_NAMES.items() if name in seen}
            metadata = {"success": played.success}
            recorder.add(split, played, metadata, observation=renamed, goal=seen["goal"])
            episode = to_episode(played, task.signature)
            chunks.add(episode, dataset=COLLECTED, split=split, held_out=False)
            successes += played.success
    chunks.close()
    return recorder.close() | {"successes": successes}


def demonstrations(recipe: GoalRecipe, seed: Seed) -> Iterator[Episode]:
    """The scripted demonstrator's attempts, less those that failed."""
    task = GoalEnv(recipe, testing=False)
    signature, task.env = task.signature, _Advised(task.env)
    policy = Policy(lambda _, carry, seen, key: (seen["advice"], carry), lambda _: (), None, "")
    with closing(task.runner(policy)) as runner:
        for played in runner.trajectories((), recipe.data.demonstrations, seed):
            if played.success:
                yield to_episode(played, signature)


class _Advised(CompiledEnvironment):
    """Shows what the demonstrator, who knows the true state, would do next."""

    def __init__(self, env: Any) -> None:
        self._env, self.actions = env, env.actions

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        start, advice = jax.random.split(key)
        state, seen = self._env.reset(start)
        return state, seen | {"advice": self._env.demonstrate(state, advice)}

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]:
        move, advice = jax.random.split(key)
        state, outcome = self._env.step(state, action, move)
        seen = outcome.observation | {"advice": self._env.demonstrate(state, advice)}
        return state, outcome._replace(observation=seen)
