"""The settings of gymnax's, Brax's and MuJoCo Playground's environments."""

import pkgutil
from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, JsonValue, PositiveInt

from sparring.common.errors import InputError, missing_extra
from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class LibrarySettings(EnvSettings):
    """`name` is also the extra that brings the library."""

    package: ClassVar[str]
    adapter: ClassVar[str]
    shape_keys = ("id",)
    reports_info = True

    id: str = Field(min_length=1)
    """The library knows the environment by this name."""
    options: dict[str, JsonValue] = {}
    """The library gets these options for the environment."""
    time_limit: PositiveInt | None = None
    """An episode is cut off after this many steps."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        self._require_package()
        adapter = pkgutil.resolve_name(f"sparring.envs.libraries.{self.adapter}")
        try:
            env: Environment = adapter(self.id, self.options, self.time_limit)
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(
                f"{self.name} cannot make env.id={self.id} with env.options={self.options}: "
                f"{type(error).__name__}: {error}"
            ) from error
        env.description = f"The task is `{self.id}`, whose observations are given as they come."
        return env

    def try_out(self, held_out: EnvSettings | None, info: Collection[str]) -> list[str]:
        self._require_package()
        return super().try_out(held_out, info)

    def _require_package(self) -> None:
        if find_spec(self.package) is None:
            raise missing_extra(f"env.name={self.name}", self.name)


class GymnaxSettings(LibrarySettings):
    package, adapter = "gymnax", "gymnax:Gymnax"


class BraxSettings(LibrarySettings):
    package, adapter = "brax", "physics:Brax"


class PlaygroundSettings(LibrarySettings):
    package, adapter = "mujoco_playground", "physics:Playground"
