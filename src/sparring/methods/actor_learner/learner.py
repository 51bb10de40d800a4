"""The mathematics of a method whose agent learns by acting in an environment."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax

from sparring.acting.actor import Gathered
from sparring.envs.base import Environment, Observation
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Metrics, Numbers, Step
from sparring.methods.actor_learner.ring import Replayed
from sparring.methods.actor_learner.settings import Replay, Rollouts
from sparring.networks.distributions import Distribution


class Acted(NamedTuple):
    """The `extras` of a learner's rollouts."""

    log_prob: Any  # [B, T], of the action, under the policy that chose it
    value: Any  # [B, T], of the observation that was acted on


class Learner(ABC):
    """The mathematics of a method, as pure functions that are written as if for one device.

    Sparring acts for it, keeps its replay, and stores, resumes and serves it. A `LearnerMethod`
    names the subclass.
    """

    untrained: tuple[str, ...] = ()
    """Entries of `State.params`, such as statistics, that parameter transforms leave alone."""

    first_only_clears = False
    """True if `first` does nothing but put `initial_memory` back. A served agent's carry is then
    its memory alone, and otherwise it also says whether the episode has begun."""

    def __init__(self, recipe: Any, env: Environment) -> None:
        """Keeps the recipe as `self.recipe`, and training's environment as `self.env`."""
        self.recipe, self.env = recipe, env

    @abstractmethod
    def asks_for(self) -> Rollouts | Replay:
        """What `update` learns from: `Rollouts`, or the `replay` of a `ReplayRecipe`."""

    @abstractmethod
    def init(self, key: jax.Array) -> State:
        """The untrained agent, with its optimiser's state."""

    @abstractmethod
    def policy(
        self, params: Tree, memory: Tree, observation: Observation, first: jax.Array
    ) -> tuple[Tree, Distribution, jax.Array]:
        """The next memory, the distribution of actions and the values [B] for B observations.

        Training samples the distribution, and a greedy agent takes its mode. `first` [B] marks the
        first observation of an episode, at which an agent clears its memory. It is never set for
        an agent without memory, since nothing tells a served one where an episode begins.
        """

    @abstractmethod
    def update(self, state: State, batch: Any, step: Step) -> tuple[State, Metrics]:
        """Learns from a `Gathered` rollout or `Replayed` steps. Returns the next state and
        metrics."""

    def useful_devices(self) -> int | None:
        """The most devices that speed the update up, or None for all."""
        return None

    def numbers(self) -> dict[str, float]:
        """Settings that `update` reads from `step.numbers`, so a change compiles nothing anew."""
        return {}

    def data_pace(self, state: State) -> float:
        """How many times as fast as usual a generation that starts from `state` learns from data.

        It is given fewer batches for it, and `update` finds the answer in `step.numbers`, as
        `data_pace`, whenever the line has data.
        """
        return 1.0

    def appraise(self, params: Tree, batch: Replayed, numbers: Numbers) -> jax.Array | None:
        """[2, N], a critic's target for each step, and the value that it gives the step's action.

        By these a line notices that the world of its logs has changed, and drops the older steps.
        """
        return None

    def initial_memory(self, count: int) -> Tree:
        """The memory of `count` agents before their first episodes."""
        return ()

    def begin(self, count: int) -> Tree:
        """The first `running` of `observe`, with a row for each of `count` environments."""
        return None

    def observe(
        self, state: State, running: Tree, gathered: Gathered, step: Step
    ) -> tuple[State, Tree, Gathered]:
        """Sees, and may change, each new rollout before it is learned from or enters the replay."""
        return state, running, gathered
