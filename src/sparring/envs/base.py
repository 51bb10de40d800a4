"""What every environment offers, whether it is compiled or stepped on the host."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparring.common.errors import InputError, SparringError
from sparring.envs.spaces import ActionSpace

Observation = Any
"""An array, or arrays nested in dicts. A uint8 array [height, width, channels] is an image."""
MASK = "action_mask"


class CrashError(SparringError):
    """An environment raised an exception, or its process died."""


class BadValueError(CrashError):
    """An environment gave a number that cannot be acted on or learnt from."""


def describe_crash(error: BaseException) -> str:
    """What the user's code raised and where, to follow that code's name in a sentence."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"crashed in {place}: {type(error).__name__}: {error}"


def unknown_score(key: str, reported: Iterable[str]) -> InputError:
    return InputError(
        f"There is no score '{key}': no step of an episode had such a number in its info. "
        f"Use one of: {', '.join(dict.fromkeys(['return', 'length', *reported]))}."
    )


class Transition(NamedTuple):
    """One step of B environments. Those whose episode ends are reset in the same step."""

    observation: Observation
    """What to act on next, [B, ...]. After an end, it is a new episode's first observation."""
    final_observation: Observation
    """Where the action led, before any reset, [B, ...]."""
    reward: Any
    """The reward for the action, [B]."""
    terminated: Any
    """Whether the episode truly ended, so that nothing follows, [B]."""
    truncated: Any
    """Whether a time limit cut the episode off, [B]. It is never set together with `terminated`."""
    success: Any
    """A number from 0 to 1 where an episode ends, [B]. It is NaN if the task has no such notion."""


class Question(NamedTuple):
    """For `evaluate.metrics`; no agent sees it. Scalars for one copy, [B] for a batch."""

    asked: Any  # whether the next action counts
    target: Any  # the right action
    context: Any  # an integer by which metrics can be grouped


class VectorEnv(ABC):
    """Copies of an environment, stepped together with NumPy arrays."""

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Observation:
        """Starts an episode in each copy. A copy's randomness depends on its own seed alone."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Transition:
        """Takes an action [B, ...] in each copy, and resets those whose episode ends."""

    def stop_at_ends(self) -> None:  # noqa: B027 - only a saving
        """Says that nothing is read from a copy between its episode's end and the next `reset`."""

    def use(self, interface: "Interface") -> None:  # noqa: B027 - most have only one
        """Before a `reset`: takes the environment's interface, or its `for_rules`, from now on."""

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        """Numbers [B] of the last step: NaN where it reported none, and infinite for a NaN."""
        return {}

    def idle(self) -> np.ndarray | None:
        """[B], the copies whose next step ignores its action, and only resets them."""
        return None

    def lost(self) -> np.ndarray | None:
        """[B], the copies whose process died in the last step, if any can.

        That step is truncated, pays nothing and leads back to the observation before it.
        """
        return None

    def picture(self) -> np.ndarray | None:
        """The first copy as uint8 RGB [height, width, 3], if it can be drawn."""
        return None

    def text(self) -> str | None:
        """The first copy for a terminal, if it can be written."""
        return None

    def question(self) -> Question | None:
        """What each copy's current observation asks, if the task has right answers."""
        return None

    def close(self) -> None:  # noqa: B027 - compiled environments hold nothing
        """Ends any processes."""


class Interface(ABC):
    """How an environment's own observations and actions differ from those of its networks."""

    description: str
    mask_is_added = False
    """Whether the mask is no part of the environment's own observation."""

    @property
    @abstractmethod
    def observation(self) -> Any:
        """One of its own observations, as `jax.ShapeDtypeStruct`s."""

    @abstractmethod
    def encode(self, rows: Observation) -> Observation:
        """Pure, from a batch of its own observations."""

    @abstractmethod
    def decode(self, rows: Any) -> Any:
        """Pure, to a batch of its own actions."""

    @abstractmethod
    def fault(self, rows: Observation) -> str | None:
        """Why a batch of its own observations, in NumPy arrays, cannot be acted on."""

    def for_rules(self) -> "Interface":
        """The interface whose observations are not rounded for a network."""
        return self

    @abstractmethod
    def own_observation(self, rows: Observation, row: int) -> tuple[Any, np.ndarray | None]:
        """One of a batch as the environment's `step` gives it, and its mask if there is one."""

    @abstractmethod
    def served_action(self, action: Any) -> Any:
        """One action as a row of `decode`'s. Raises `ValueError` if it is not in the space."""

    def without_mask(self, observation: Observation) -> Observation:
        """An encoded observation as it would be had no mask been added."""
        return observation

    @property
    def bounds(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The lowest and highest values that are declared for encoded measurements, by path."""
        return {}


class Environment(ABC):
    """A task, as a method sees it. To write one, subclass `CompiledEnvironment`.

    A `gymnasium.Env` needs no subclass, since Sparring wraps it.
    """

    actions: ActionSpace
    """The action space: a `Discrete`, `MultiDiscrete`, `Continuous` or `Mixed`."""
    description = ""
    """What observations and actions mean, in Markdown, for the model card."""
    masked = False
    """Whether observations are dictionaries whose `action_mask` is set for the legal actions."""
    one_hot: frozenset[str] = frozenset()
    """The parts of an observation, by path, that hold flags rather than measurements."""
    reward_shape: tuple[int, ...] = ()
    """The shape of one copy's reward: `(agents,)` where several agents act, for an `Actor`."""
    interface: Interface | None = None
    """For a Gymnasium environment, how its own spaces map to the arrays that a policy sees."""
    compiled = False
    """Whether the task is written in JAX, so that a compiled update can step it."""
    stores_and_recalls = False
    """Whether an observation's `type` says if its `input` is to be stored or answered."""
    may_repeat = False
    """Whether one action may take several of the steps that `simulator.max_steps` counts."""
    frame_rate: float = 10
    """Steps a second, in a video."""

    @property
    @abstractmethod
    def observation(self) -> Any:
        """One observation, as `jax.ShapeDtypeStruct`s."""

    @abstractmethod
    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        """`count` copies, which the caller closes. Only with `render` need they be drawable."""

    def require_info(self, keys: Collection[str]) -> None:  # noqa: B027 - it may not know
        """Refuses a key of `info` that it does not report."""

    def fixes_its_chance(self) -> bool:
        """Whether it is seen to draw from a generator that does not depend on the given seed."""
        return False

    def examples(self) -> Iterator[Observation]:
        """If it cannot be stepped: made-up observations, each a batch of one as a rule gets it."""
        return iter(())

    def open_for_training(self, count: int) -> VectorEnv:
        """Copies that may share their randomness, and be `idle`."""
        return self.open(count)

    def as_compiled(self) -> Any:
        """The task as a `CompiledEnvironment`, for a caller that steps it inside an update."""
        raise InputError(
            "This method acts with start_actors and roll_out, which need an environment written "
            "in JAX. Use sparring.api.Actor or RolloutTrainer, which take any."
        )
