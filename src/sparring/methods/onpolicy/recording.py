"""A policy's episodes, written as an RLDS dataset."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sparring.learner.state import Tree
from sparring.methods.base import Shard
from sparring.methods.onpolicy.episodes import Moment, Player


def record(player: Player, params: Tree, episodes: int, shard: Shard) -> dict[str, Any]:
    """Writes a dataset with the split `train`, and returns the shard's summary."""
    from sparring.data.rlds.writing import write_rlds

    returns, lengths = [], []

    def played() -> Iterator[dict[str, Any]]:
        for wave in player.waves(params, episodes, shard.seed):
            for steps in _split(wave):
                returns.append(float(steps["reward"].sum()))
                lengths.append(len(steps["reward"]))
                shard.progress(len(returns), episodes)
                yield {"steps": steps, "episode_metadata": {"return": np.float32(returns[-1])}}

    write_rlds("episodes", {"train": played()}, shard.out.write)
    return {"episodes": episodes, "steps": sum(lengths), "return": float(np.mean(returns))}


def _split(wave: Iterator[Moment]) -> Iterator[dict[str, Any]]:
    """Each episode's steps, as soon as it ends."""
    taken: dict[int, list[dict[str, Any]]] = {}
    for observation, action, transition, live, _ in wave:
        for row in np.flatnonzero(live).tolist():
            seen, final, ended = _row(
                (observation, transition.final_observation, transition.terminated), row
            )
            steps = taken.setdefault(row, [])
            steps.append(_step(seen, action[row], transition.reward[row], not ended))
            if ended or transition.truncated[row]:
                # RLDS keeps the final observation in a step of its own, whose action means nothing.
                steps.append(_step(final, np.zeros_like(action[row]), 0, False))
                yield _flagged(taken.pop(row), bool(ended))


def _row(tree: Tree, row: int) -> Tree:
    # A copy, since a view would keep the whole batch alive.
    return jax.tree.map(lambda leaf: np.array(leaf[row]), tree)


def _step(observation: Tree, action: np.ndarray, reward: float, goes_on: bool) -> dict[str, Any]:
    return {
        "observation": observation,
        "action": action,
        "reward": np.float32(reward),
        "discount": np.float32(goes_on),
    }


def _flagged(steps: list[dict[str, Any]], terminated: bool) -> dict[str, Any]:
    index = np.arange(len(steps))
    last = index == index[-1]
    stacked: dict[str, Any] = jax.tree.map(lambda *leaves: np.stack(leaves), *steps)
    return stacked | {"is_first": index == 0, "is_last": last, "is_terminal": last & terminated}
