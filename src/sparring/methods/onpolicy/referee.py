"""Judges any policy by episodes in a test environment."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from sparring.arena.referees import Contestant, EpisodeReferee, Records
from sparring.envs.base import Batch, Environment, Observation
from sparring.errors import SparringError
from sparring.learner.state import Tree
from sparring.methods.base import Policy
from sparring.methods.onpolicy.episodes import Moment, Player
from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.networks.encoders import is_image
from sparring.reporting import events
from sparring.reporting.page import replays
from sparring.seeds import Seed

_SHOWN_STEPS = 1000


class PolicyReferee(EpisodeReferee):
    def __init__(
        self, recipe: OnPolicyRecipe, env: Environment, policy: Callable[[bool], Policy]
    ) -> None:
        """`policy(greedy)` is how a checkpoint acts."""
        self.score = recipe.env.score
        self._env = env
        self._drawable = True
        actions = recipe.evaluate.actions
        self._players = {"": Player(policy(actions != "sampled"), env, recipe)}
        if actions == "both":
            self._players["sampled_"] = Player(policy(False), env, recipe)

    def run(self, agent: Contestant, episodes: int, seed: Seed) -> dict[str, np.ndarray]:
        return {
            prefix + name: values
            for prefix, player in self._players.items()
            for name, values in player.score(agent.params, episodes, seed).items()
        }

    def records(self, agent: Contestant, episodes: int, seed: Seed) -> Iterator[Records]:
        return self._players[""].decisions(agent.params, episodes, seed)

    def illustrate(self, agent: Contestant, seed: Seed) -> dict[str, Any]:
        steps: list[replays.Step] = []
        drawn: list[np.ndarray | str | None] = []

        def look(batch: Batch, moment: Moment | None) -> None:
            if moment is not None:
                view = drawn.pop()
                if view is None:
                    view = _plain_view(moment.observation) if len(steps) < _SHOWN_STEPS else ""
                action = self._env.actions.name(moment.action[0])
                steps.append(replays.Step(view, action, float(moment.transition.reward[0])))
            drawn.append(self._draw(batch) if len(steps) < _SHOWN_STEPS else None)

        self._players[""].watch(agent.params, seed, look, render=True)
        return replays.episode(steps, caption=agent.name)

    def play(self, params: Tree, seed: Seed, show: Callable[[str], None]) -> dict[str, float]:
        """Shows one episode as text, step by step, and scores it."""
        written: list[str | None] = []
        count = 0

        def look(batch: Batch, moment: Moment | None) -> None:
            nonlocal count
            if moment is not None:
                count += 1
                view = written.pop() or _as_text(moment.observation)
                action = self._env.actions.name(moment.action[0])
                show(f"{view}\nstep {count}: {action}, reward {moment.transition.reward[0]:.4g}\n")
            written.append(batch.text())

        return self._players[""].watch(params, seed, look, render=False)

    def close(self) -> None:
        for player in self._players.values():
            player.close()

    def _draw(self, batch: Batch) -> np.ndarray | str | None:
        if not self._drawable:
            return None
        try:
            return batch.text() if (picture := batch.picture()) is None else picture
        except SparringError as error:
            # Without a display MuJoCo fails here, and aborts the process if it is asked again.
            self._drawable = False
            events.warn(f"The report shows observations instead of pictures. {error}")
            return None


def _plain_view(observation: Observation) -> np.ndarray | str:
    """What the first agent saw, for an environment that cannot show itself."""
    for leaf in jax.tree.leaves(observation):
        if is_image(leaf.shape[1:], leaf.dtype) and leaf.shape[-1] == 3:
            return np.asarray(leaf[0])
    return _as_text(observation)


def _as_text(observation: Observation) -> str:
    def write(leaf: np.ndarray) -> str:
        if leaf[0].size > 100:
            return f"{leaf.dtype}{list(leaf.shape[1:])}"
        return np.array2string(leaf[0], precision=2, suppress_small=True, max_line_width=80)

    return "\n".join(
        f"observation{jax.tree_util.keystr(path)}: {write(leaf)}"
        for path, leaf in jax.tree.leaves_with_path(observation)
    )
