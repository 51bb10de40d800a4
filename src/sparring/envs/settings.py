"""The `env` section of a recipe. `env.name` picks its class among the entry points."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, SerializeAsAny

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.plugins import installed
from sparring.seeds import Seed

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class EnvSettings(Settings):
    """Subclasses add an environment's keys. Their module must not import JAX."""

    score: ClassVar[str] = "return"
    """What the gate compares by default: `return`, or `success` if the environment reports it."""
    shape_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that change observations or actions, and so cannot change within a line."""
    most_copies: ClassVar[int] = 512
    """How many episodes evaluation and recording may play side by side."""

    name: str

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

    def build_for_line(self, recipe_seed: int, testing: bool) -> "Environment":
        import jax

        # The first use may come while `initial_state` is traced; the environment outlives that.
        with jax.ensure_compile_time_eval():
            return self.build(Seed(recipe_seed, "environment"), testing)

    def checkpoint_shape(self) -> dict[str, Any]:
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
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        return settings_class(value["name"]).model_validate(value)
    return value


Env = Annotated[SerializeAsAny[EnvSettings], BeforeValidator(_by_name)]
"""The type of a recipe's `env` field."""
