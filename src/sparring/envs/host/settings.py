"""The settings of the environments that are stepped on the host."""

import pkgutil
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings
from sparring.recipe.base import SettingError, Settings

if TYPE_CHECKING:
    from sparring.envs.base import Environment
    from sparring.envs.host.environment import GymnasiumEnvironment
    from sparring.envs.host.vectorized import MakeVector


class Wrapper(Settings):
    name: str = Field(min_length=1)
    options: dict[str, JsonValue] = {}


def _made(maker: Callable[..., Any], settings: "HostSettings", render: bool) -> Any:
    """Each copy gets settings of its own, since it may change the lists and mappings in them."""
    return maker(settings.model_copy(deep=True), render)


class HostSettings(EnvSettings):
    """A subclass names a function that takes it, and `render`, and returns a `gymnasium.Env`."""

    maker: ClassVar[str]
    """`module:function`."""
    most_copies = 16
    on_host = True
    reports_info = True

    wrappers: list[str | Wrapper] = []
    """[Wrappers](environments.md#wrappers), innermost first. Each is the name of one of
    `gymnasium.wrappers`, `module:Name`, or `{name, options}`."""
    action_mask: Literal["auto", "observation", "info", "method", "none"] | None = None
    """Where the [mask](environments.md#masks) is: in the `observation`, in `info`, or from the
    `method` `action_masks()`. `none` ignores it. By default, as with `auto`, Sparring looks in all
    three, in that order."""
    stacked_frames: bool | None = None
    """Whether a uint8 array [frames, height, width] or [frames, height, width, colours] is read as
    one image. By default it is."""
    grids: Literal["auto", "values", "images", "bytes"] | None = None
    """How a uint8 array whose bounds span less than 128 is read: as `values`, as `images` scaled
    by those bounds, or as `bytes` to divide by 255. By default it is an image from 36 cells a
    side, or if `model.encoder` reads images."""
    workers: NonNegativeInt = 0
    """Processes that share the copies, which does not change results. One that dies
    [is replaced](simulators.md#a-simulator-that-crashes)."""
    time_limit: PositiveInt | None = None
    """Cuts off an episode after this many steps. For `gymnasium` it replaces the registered
    limit."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        return (self.for_testing() if testing else self)._environment()

    def _environment(self) -> "GymnasiumEnvironment":
        from sparring.envs.host.environment import GymnasiumEnvironment

        return GymnasiumEnvironment(
            partial(_made, pkgutil.resolve_name(self.maker), self),
            self.label,
            self.workers,
            self.time_limit,
            wrappers=[
                (w, {}) if isinstance(w, str) else (w.name, w.options) for w in self.wrappers
            ],
            action_mask=self.action_mask or "none",
            stacked_frames=bool(self.stacked_frames),
            grids=self.grids,
            make_vector=self._vector_maker(),
            watched=self.grids is not None,  # As it is from spaces_version 2 on.
        )

    def _vector_maker(self) -> "MakeVector | None":
        return None

    def try_out(self, held_out: EnvSettings | None, info: Collection[str]) -> list[str]:
        from sparring.envs.host.environment import GymnasiumEnvironment

        env = self.build(Seed(0), testing=False)
        test_env = held_out.build(Seed(0), testing=True) if held_out else env
        if isinstance(env, GymnasiumEnvironment) and isinstance(test_env, GymnasiumEnvironment):
            ours, theirs = env.interface, test_env.interface
            if ours.layout != theirs.layout:
                raise InputError(
                    "evaluate.env must leave the shapes of observations, the mask and the action "
                    "space as they are in training."
                )
            ours.require_resolved()
            if info:
                test_env.require_info(info)
        return list(dict.fromkeys(env.caveats + test_env.caveats))

    def for_testing(self) -> "HostSettings":
        return self

    @property
    def label(self) -> str:
        return str(getattr(self, "id", self.name))


class GymnasiumSettings(HostSettings):
    maker = "sparring.envs.host.families:make_gymnasium"
    shape_keys: ClassVar[tuple[str, ...]] = ("id",)

    id: str = Field(min_length=1)
    """A registered id, `module:Name-v0` to import what registers it, or `module:Class`."""
    options: dict[str, JsonValue] = {}
    """The environment's own keyword arguments."""
    vectorized: bool = False
    """Trains in the environment's own vector entry point. Evaluation uses single copies."""

    @model_validator(mode="after")
    def _vector_stands_alone(self) -> Self:
        if self.vectorized and self.maker != GymnasiumSettings.maker:
            raise SettingError("vectorized", "this is for env.name=gymnasium. Remove it")
        for key in ("wrappers", "workers") if self.vectorized else ():
            if getattr(self, key):
                raise SettingError(key, "this is for single copies. Remove it, or env.vectorized")
        return self

    def _vector_maker(self) -> "MakeVector | None":
        vector_maker = pkgutil.resolve_name("sparring.envs.host.families:vector_maker")
        return vector_maker(self) if self.vectorized else None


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
