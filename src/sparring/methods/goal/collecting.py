"""Episodes in the environment: the champion's attempts at goals, and the demonstrator's."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.learner.state import Tree
from sparring.methods.base import Policy, Shard
from sparring.methods.goal import pictures
from sparring.methods.goal.chunks import ChunkWriter, Episode
from sparring.methods.goal.data_settings import COLLECTED, FAILURE, SUCCESS
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature, is_picture
from sparring.methods.goal.task import Task
from sparring.methods.onpolicy.episodes import Player
from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.seeds import Seed

_RLDS_NAMES = {"image": "image_0", "state": "state", "achieved": "achieved_goal"}


class Played(NamedTuple):
    """One episode of T frames. The last has no action or reward, and holds zeros for them."""

    seen: dict[str, np.ndarray]  # [T, ...]
    action: np.ndarray  # [T, ...]
    reward: np.ndarray  # [T]
    terminated: bool
    success: bool


def for_playing(recipe: GoalRecipe) -> OnPolicyRecipe:
    """The sections by which the on-policy methods' player and referee run episodes."""
    return OnPolicyRecipe.model_construct(**{k: getattr(recipe, k) for k in ("env", "evaluate")})


def play(
    recipe: GoalRecipe, task: Task, policy: Policy, params: Tree, count: int, seed: Seed
) -> Iterator[Played]:
    with closing(Player(policy, task, for_playing(recipe))) as player:
        for wave in player.waves(params, count, seed):
            moments = [moment._replace(carry=None) for moment in wave]  # It may hold images.
            steps = np.sum([moment.live for moment in moments], axis=0)
            for row in np.flatnonzero(steps):
                own = moments[: steps[row]]
                end = own[-1].transition
                frames = [*(moment.observation for moment in own), end.final_observation]
                actions = [moment.action[row] for moment in own]
                yield Played(
                    {name: np.stack([frame[name][row] for frame in frames]) for name in frames[0]},
                    np.stack([*actions, np.zeros_like(actions[0])]),
                    np.array([*(moment.transition.reward[row] for moment in own), 0], np.float32),
                    bool(end.terminated[row]),
                    bool(end.success[row] > 0.5),
                )


def to_episode(played: Played, signature: Signature) -> Episode:
    columns = played.seen | {"action": signature.encode(played.action)}
    return {
        name: [pictures.fit(x, shape) for x in columns[name]]
        if is_picture(shape)
        else columns[name]
        for name, shape in signature.shapes.items()
        if name != "goal" or played.success  # A failure shows no way to the goal that it was given.
    }


def collect(
    recipe: GoalRecipe, task: Task, policy: Policy, params: Tree, count: int, shard: Shard
) -> dict[str, Any]:
    """Writes each episode twice: as RLDS for everyone, and as chunks for training."""
    from sparring.data.rlds.writing import RldsWriter

    signature = task.signature(recipe.model.proprioception)
    rlds, chunks = (
        RldsWriter(COLLECTED, [SUCCESS, FAILURE], shard.out.write),
        ChunkWriter(shard.out),
    )
    steps = successes = 0
    for done, played in enumerate(play(recipe, task, policy, params, count, shard.seed), 1):
        split = SUCCESS if played.success else FAILURE
        rlds.add(split, _as_rlds(played))
        chunks.add(COLLECTED, split, to_episode(played, signature))
        steps, successes = steps + len(played.action), successes + played.success
        shard.progress(done, count)
    rlds.close()
    chunks.close()
    return {"episodes": count, "steps": steps, "successes": successes}


def _as_rlds(played: Played) -> dict[str, Any]:
    """In SOAR's layout, which `data.sources` reads without a mapping."""
    index = np.arange(len(played.action))
    last = index == index[-1]
    steps = {
        "observation": {to: played.seen[n] for n, to in _RLDS_NAMES.items() if n in played.seen},
        "goal": played.seen["goal"],
        "action": played.action,
        "reward": played.reward,
        "is_first": index == 0,
        "is_last": last,
        "is_terminal": last & played.terminated,
    }
    return {"steps": steps, "episode_metadata": {"success": played.success}}


def demonstrations(recipe: GoalRecipe, count: int, seed: Seed) -> Iterator[Episode]:
    """The scripted demonstrator's attempts, less those that failed."""
    task = Task.build(recipe, testing=False)
    signature, advised = task.signature(recipe.model.proprioception), _Advised(task.env)
    policy = Policy(lambda _, carry, seen, key: (seen["advice"], carry), lambda _: (), None, "")
    for played in play(recipe, Task(advised, task.name), policy, (), count, seed):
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
