"""The `env` section of a recipe. `env.name` picks its class among the entry points."""

import pkgutil
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, PrivateAttr, SerializeAsAny

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.plugins import installed

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class EnvSettings(Settings):
    """The `env` section of a recipe. A subclass adds an environment's keys, and defines `build`.

    Its module must not import JAX. An entry point in the group `sparring.envs` gives it its name.
    """

    score: ClassVar[str] = "return"
    """What the gate compares by default: `return`, or `success` if the environment reports it."""
    shape_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that change observations or actions, and so cannot change within a line."""
    most_copies: ClassVar[int] = 512
    """How many episodes evaluation and recording may play side by side."""
    on_host: ClassVar[bool] = False
    """Whether Python steps the environment, so that no compiled update can."""
    simulates: ClassVar[bool] = True
    """Whether it can be stepped. If not, it gives only the spaces, for learning from data."""
    reports_info: ClassVar[bool] = False
    """Whether steps may report further numbers, for gates and floors."""
    implied_variants: ClassVar[dict[str, str]] = {"id": "gymnasium"}
    """The keys that stand in for a missing `name`."""

    name: str
    """This chooses the environment, and so decides which further keys `env` has. With `env.id`
    alone it is `gymnasium`."""

    _record: dict[str, Any] | None = PrivateAttr(None)

    @staticmethod
    def variant(name: str) -> type["EnvSettings"]:
        """The class that `name` picks, from which the recipe loader learns the section's keys."""
        return settings_class(name)

    def build(self, seed: Seed, testing: bool) -> "Environment":
        """The environment for training or, if `testing`, for evaluation.

        `seed` is for what stays fixed over a whole line, such as a set of stimuli. It is the same
        for training and testing.
        """
        raise NotImplementedError(f"{type(self).__name__} must define build().")

    def recorded(self, record: dict[str, Any]) -> Self:
        """These settings with a checkpoint's record, which stands in for training's environment."""
        copy = self.model_copy()
        copy._record = record
        return copy

    def build_for_line(self, recipe_seed: int, testing: bool) -> "Environment":
        """The environment as a line with this `seed` key has it. Methods call this, not `build`."""
        if self._record is None or testing:
            return self._built(recipe_seed, testing)
        # By name, since that module reads the spaces of environments that import this one.
        stored = pkgutil.resolve_name("sparring.envs.stored:StoredEnvironment")
        env: Environment = stored(self._record, partial(self._built, recipe_seed, testing))
        return env

    def _built(self, recipe_seed: int, testing: bool) -> "Environment":
        import jax

        # The first use may come while `initial_state` is traced; the environment outlives that.
        with jax.ensure_compile_time_eval():
            # A copy, since an environment may take its options apart.
            return self.model_copy(deep=True).build(Seed(recipe_seed, "environment"), testing)

    def with_defaults(self, **values: Any) -> Self:
        """Fills in those of these keys that the environment has, and the recipe left null."""
        unset = {key: value for key, value in values.items() if getattr(self, key, 0) is None}
        return self.model_copy(update=unset)

    def try_out(self, held_out: "EnvSettings | None", info: Collection[str]) -> list[str]:
        """Finds what it can without JAX, and raises `InputError`. Returns caveats.

        `held_out` is the variant for evaluation, and `info` the keys that gates and floors read.
        """
        if held_out:
            ours, theirs = self.checkpoint_shape(), held_out.checkpoint_shape()
            if changed := [key for key in ours if ours[key] != theirs[key]]:
                raise InputError(
                    f"evaluate.{changed[0]} would change observations or actions. Remove it."
                )
        return []

    def checkpoint_shape(self) -> dict[str, Any]:
        """The values of `name` and the `shape_keys`, by dotted key."""
        values = self.model_dump(mode="json")
        return {f"env.{key}": values[key] for key in ("name", *self.shape_keys)}


def settings_class(name: str) -> type[EnvSettings]:
    known = installed("sparring.envs")
    if name not in known.names:
        raise SettingError(
            "name",
            f"there is no environment {name!r}. Choose from {', '.join(sorted(known.names))}. "
            "One of Gymnasium's is written `env: {name: gymnasium, id: CartPole-v1}`",
        )
    try:
        found = known[name].load()
    except (ImportError, AttributeError) as error:
        raise SettingError(
            "name", f"the environment {name!r} ({known[name].value}) cannot be loaded: {error}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, EnvSettings)):
        raise SettingError("name", f"{known[name].value} is not a subclass of EnvSettings")
    return found


def _by_name(value: object) -> object:
    if not isinstance(value, dict):
        return value
    implied = [name for key, name in EnvSettings.implied_variants.items() if key in value]
    if isinstance(name := value.get("name", next(iter(implied), None)), str):
        return settings_class(name).model_validate({"name": name} | value)
    return value


Env = Annotated[SerializeAsAny[EnvSettings], BeforeValidator(_by_name)]
"""The type of a recipe's `env` field."""
