"""The `env` section of self-play. `env.name` picks the game. This module does not import JAX."""

import json
import pkgutil
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from sparring.common.errors import InputError
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.evaluation import ENGINE_PREFIX

if TYPE_CHECKING:
    from sparring.games.rules import Rules

PGX_GAMES = (
    *("animal_shogi", "chess", "connect_four", "gardner_chess"),
    *("hex", "othello", "shogi", "tic_tac_toe"),
)
_UNSUITED = {
    "has chance": ("2048", "backgammon"),
    "has hidden information": ("bridge_bidding", "kuhn_poker", "leduc_holdem", "sparrow_mahjong"),
}


class GameSettings(Settings):
    default_variant: ClassVar[str] = "go"
    opponents: ClassVar[tuple[str, ...]] = ("random", "greedy")

    name: str
    """The game is `go`, one of pgx's games, or your own `module:Class`."""

    @staticmethod
    def variant(name: str) -> type["GameSettings"]:
        return GoSettings if name == "go" else OtherGame

    def build(self) -> "Rules":
        """Equal settings give equal games, which so share compiled programs."""
        raise NotImplementedError

    def try_out(self) -> None:
        """Raises `InputError` if the game breaks the contract."""

    def checkpoint_shape(self) -> dict[str, Any]:
        raise NotImplementedError

    def why_no_opponent(self, name: str) -> str | None:
        if (ENGINE_PREFIX if name.startswith(ENGINE_PREFIX) else name) in self.opponents:
            return None
        known = ", ".join(self.opponents).replace(ENGINE_PREFIX, f"{ENGINE_PREFIX}COMMAND")
        return f"{self.name} has no player '{name}'. Use one of: {known}"


class GoSettings(GameSettings):
    opponents = ("random", "greedy", "smart-greedy", ENGINE_PREFIX)

    name: str = "go"
    size: int = Field(9, ge=5, le=19)
    """The Go board has this many points a side, from 5 to 19."""
    komi: float = Field(7.5, ge=-361, le=361)
    """White gets this many points in self-play and matches. A game record has its own komi."""
    reward: Literal["win", "area"] = "win"
    """With `win`, the value target is the game's result. With `area`, half of it is the margin as a
    share of the board."""

    @model_validator(mode="after")
    def _komi_fits(self) -> Self:
        if abs(self.komi) > (points := self.size**2):
            raise SettingError("komi", f"it must be between -{points} and {points} on this board")
        return self

    def build(self) -> "Rules":
        from sparring.games.go.game import Go

        return Go(self.size, self.komi, self.reward)

    def checkpoint_shape(self) -> dict[str, Any]:
        return {"env.name": self.name, "env.size": self.size}


class OtherGame(GameSettings):
    options: dict[str, JsonValue] = {}
    """Your game's class gets these keyword arguments."""

    @field_validator("name")
    @classmethod
    def _is_a_game(cls, name: str) -> str:
        if ":" in name:
            return name
        if (spelt := name.lower().replace("-", "_")) in PGX_GAMES:
            return spelt
        flaws = [flaw for flaw, names in _UNSUITED.items() if spelt in names]
        found = f"{name} {flaws[0]}, which search here cannot handle" if flaws else "no such game"
        raise ValueError(f"{found}. Use go, {', '.join(PGX_GAMES)}, or your own module:Class")

    @model_validator(mode="after")
    def _takes_options(self) -> Self:
        if self.options and self.name in PGX_GAMES:
            raise SettingError("options", f"{self.name} has none. Remove them")
        return self

    def build(self) -> "Rules":
        import jax

        from sparring.games.vectorized import vectorized

        # The first use may come inside a trace, which the arrays of a game's module outlive.
        with jax.ensure_compile_time_eval():
            return vectorized(self.name, self._class(), json.dumps(self.options, sort_keys=True))

    def try_out(self) -> None:
        if self.name not in PGX_GAMES:
            from sparring.games.conformance import check_game
            from sparring.games.vectorized import construct

            check_game(self.name, construct(self.name, self._class(), self.options))

    def checkpoint_shape(self) -> dict[str, Any]:
        return {"env.name": self.name, "env.options": self.options}

    def _class(self) -> Any:
        if self.name in PGX_GAMES:
            from sparring.games.pgx import GAMES

            return GAMES[self.name]
        try:
            return pkgutil.resolve_name(self.name)
        except Exception as error:
            raise InputError(
                f"env.name: {self.name} cannot be loaded: {type(error).__name__}: {error}. "
                "Put its module beside the recipe, or set `code` to its folder."
            ) from error


def _by_name(value: object) -> object:
    if isinstance(value, dict):
        return GameSettings.variant(value.get("name", "go")).model_validate(value)
    return value


GameSection = Annotated[
    SerializeAsAny[GameSettings],
    BeforeValidator(_by_name, json_schema_input_type=GoSettings | OtherGame),
]
