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
    """This names one of `gymnasium.wrappers`, or your own wrapper as `module:Name`."""
    options: dict[str, JsonValue] = {}
    """The wrapper gets these keyword arguments."""


def _made(maker: Callable[..., Any], settings: "HostSettings", render: bool) -> Any:
    """Each copy gets settings of its own, since it may change the lists and mappings in them."""
    return maker(settings.model_copy(deep=True), render)


class HostSettings(EnvSettings):
    """The `env` section of a simulator that Python steps. A subclass adds keys, and sets
    `maker`."""

    maker: ClassVar[str]
    """The `module:function` that takes these settings and `render`, and returns a
    `gymnasium.Env`."""
    most_copies = 16
    on_host = True
    reports_info = True

    wrappers: list[str | Wrapper] = []
    """These [wrappers](environments.md#wrappers) are put round the environment, the innermost
    first. Each is a name from `gymnasium.wrappers`, a `module:Name`, or `{name, options}`."""
    action_mask: Literal["auto", "observation", "info", "method", "none"] | None = None
    """Sparring finds the [mask](environments.md#masks) of legal actions in the `observation`, in
    `info`, or from the `method` `action_masks()`. By default, as with `auto`, it looks in all three
    in that order. With `none` it ignores any mask."""
    stacked_frames: bool | None = None
    """By default, a uint8 array [frames, height, width] or [frames, height, width, colours] is read
    as one image. Set this to false to turn that off."""
    grids: Literal["auto", "values", "images", "bytes"] | None = None
    """A uint8 array whose bounds span less than 128 is read as plain `values`, as `images` scaled
    by those bounds, or as `bytes` to divide by 255. By default, as with `auto`, it is an image from
    36 cells a side, or if `model.encoder` reads images."""
    workers: NonNegativeInt = 0
    """This many processes share the copies of the environment, which does not change results. One
    that dies [is replaced](simulators.md#a-simulator-that-crashes)."""
    time_limit: PositiveInt | None = None
    """An episode is cut off after this many steps. For `gymnasium`, this replaces the registered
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
            if faults := dict.fromkeys(env.running_wrappers + test_env.running_wrappers):
                raise InputError(" ".join(faults))
        return []

    def for_testing(self) -> "HostSettings":
        """The settings of evaluation's environment, which by default are those of training."""
        return self

    @property
    def label(self) -> str:
        """What messages call the environment."""
        return str(getattr(self, "id", self.name))


class GymnasiumSettings(HostSettings):
    maker = "sparring.envs.host.families:make_gymnasium"
    shape_keys: ClassVar[tuple[str, ...]] = ("id",)

    id: str = Field(min_length=1)
    """This names the environment: a registered id, `module:Name-v0` to import the module that
    registers it, or `module:Class`."""
    options: dict[str, JsonValue] = {}
    """The environment gets these keyword arguments."""
    vectorized: bool = False
    """Set this to train in the environment's own vector entry point. Evaluation still uses single
    copies."""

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
    """The agent sees a square with this many cells a side."""
    moves_only: bool = False
    """Set this to keep the actions left, right and forward, and drop the four that handle
    objects."""


class MiniGridOneHotSettings(MiniGridPixelSettings):
    maker = "sparring.envs.host.families:make_minigrid_onehot"


class PopGymSettings(GymnasiumSettings):
    maker = "sparring.envs.host.families:make_popgym"
    shape_keys = ("id", "previous_action")

    id: str = "popgym-RepeatPreviousEasy-v0"
    previous_action: bool = False
    """Set this to add the agent's last action to its observation, which tasks such as Battleship
    need."""


class MemoryGymSettings(GymnasiumSettings):
    maker = "sparring.envs.host.families:make_memory_gym"

    id: str = "MysteryPath-Grid-v0"
    options: dict[str, JsonValue] = {}
    """Memory Gym gets these reset parameters, such as `show_goal`."""


class MemoryMazeSettings(HostSettings):
    maker = "sparring.envs.host.families:make_memory_maze"
    most_copies = 2

    size: Literal[9, 11, 13, 15] = 9
    """The maze has this many cells a side."""


class ProcgenSettings(HostSettings):
    maker = "sparring.envs.host.families:make_procgen"

    id: str = "MazeMemory-v0"
    """This is EnvPool's name for the task: the game, followed by Easy, Hard, Extreme, Memory or
    Exploration."""
    levels: NonNegativeInt = 0
    """Training sees this many levels, or all of them with 0. Evaluation always draws from all."""

    def for_testing(self) -> "ProcgenSettings":
        return self.model_copy(update={"levels": 0})
