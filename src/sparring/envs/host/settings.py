"""The settings of the environments that are stepped on the host."""

import pkgutil
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from sparring.envs.settings import EnvSettings
from sparring.seeds import Seed

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class HostSettings(EnvSettings):
    """A subclass names a function that takes it, and `render`, and returns a `gymnasium.Env`."""

    maker: ClassVar[str]
    """`module:function`."""
    most_copies = 16

    workers: NonNegativeInt = 0
    """Processes that share the copies. With 0 they take turns in the step's own process."""
    time_limit: PositiveInt | None = None
    """Truncates episodes, if the environment does not do so earlier."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.host.environment import GymnasiumEnvironment

        make = partial(pkgutil.resolve_name(self.maker), self.for_testing() if testing else self)
        return GymnasiumEnvironment(make, self.label, self.workers, self.time_limit)

    def for_testing(self) -> "HostSettings":
        return self

    @property
    def label(self) -> str:
        return str(getattr(self, "id", self.name))


class GymnasiumSettings(HostSettings):
    maker = "sparring.envs.host.families:make_gymnasium"
    shape_keys: ClassVar[tuple[str, ...]] = ("id",)

    id: str = Field(min_length=1)
    """As `gymnasium.make` takes it; `package:Name-v0` imports the package that registers it."""
    options: dict[str, JsonValue] = {}
    """The environment's own keyword arguments."""


class MiniGridPixelSettings(GymnasiumSettings):
    maker = "sparring.envs.host.families:make_minigrid_pixel"
    score = "success"
    # All tasks of the family have one size of view, so a line may move on to a harder one.
    shape_keys = ("view", "moves_only")

    id: str = "MiniGrid-MemoryS7-v0"
    view: Literal[3, 5, 7, 9, 11] = 7
    """The side of the square that the agent sees, in cells."""
    moves_only: bool = False
    """Keeps left, right and forward, and drops the four actions that handle objects."""


class MiniGridOneHotSettings(MiniGridPixelSettings):
    maker = "sparring.envs.host.families:make_minigrid_onehot"


class PopGymSettings(GymnasiumSettings):
    maker = "sparring.envs.host.families:make_popgym"
    shape_keys = ("id", "previous_action")

    id: str = "popgym-RepeatPreviousEasy-v0"
    previous_action: bool = False
    """Adds the agent's last action to its observation, which tasks such as Battleship need."""


class MemoryGymSettings(GymnasiumSettings):
    maker = "sparring.envs.host.families:make_memory_gym"

    id: str = "MysteryPath-Grid-v0"
    options: dict[str, JsonValue] = {}
    """Memory Gym's reset parameters, such as `show_goal`."""


class MemoryMazeSettings(HostSettings):
    maker = "sparring.envs.host.families:make_memory_maze"
    most_copies = 2

    size: Literal[9, 11, 13, 15] = 9


class ProcgenSettings(HostSettings):
    maker = "sparring.envs.host.families:make_procgen"

    id: str = "MazeMemory-v0"
    """EnvPool's name: the game, then Easy, Hard, Extreme, Memory or Exploration."""
    levels: NonNegativeInt = 0
    """How many levels training sees; 0 is all. Evaluation always draws from all."""

    def for_testing(self) -> "ProcgenSettings":
        return self.model_copy(update={"levels": 0})
