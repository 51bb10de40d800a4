"""A third party's method, `toy`, installed through a real entry point."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, model_validator

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.training import Train
from tests.support import ROOT

ENTRY_POINTS = """\
[sparring.methods]
toy = tests.support.plugin:ToyRecipe
unfinished = tests.support.no_such_module:Recipe
"""


class ToyTrain(Train):
    steps: PositiveInt = 7


class Adam(Settings):
    kind: Literal["adam"] = "adam"
    beta: float = Field(0.9, lt=1)


class Sgd(Settings):
    kind: Literal["sgd"]
    momentum: float = 0


class Head(Settings):
    units: int = 1
    scale: float = 1


class Network(Settings):
    width: PositiveInt = 8
    heads: PositiveInt = 2
    head: Head = Head()
    layers: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _divides(self):
        if self.width % self.heads:
            raise SettingError("heads", f"{self.heads} does not divide the width {self.width}")
        if 0 in self.layers:
            raise SettingError(f"layers.{self.layers.index(0)}", "a layer cannot be empty")
        return self


class World(Settings):
    name: str

    @classmethod
    def variant(cls, name):
        if name not in WORLDS:
            raise SettingError("name", "there is no such world")
        return WORLDS[name]


class Maze(World):
    length: int = 5
    limit: int = 9


class Gym(World):
    id: str
    limit: int = 99


WORLDS = {"maze": Maze, "gym": Gym}
_BY_NAME = BeforeValidator(lambda value: World.variant(value["name"]).model_validate(value))


class ToyRecipe(Recipe):
    implementation = "tests.support.plugin_method:ToyMethod"

    train: ToyTrain = ToyTrain()
    network: Network = Network(width=16, head=Head(units=3))
    optimiser: Literal["plain"] | Adam | Sgd = "plain"
    tagged: Annotated[Adam | Sgd, Field(discriminator="kind")] | None = None
    world: Annotated[SerializeAsAny[World], _BY_NAME] = Maze(name="maze")
    labels: dict[str, str] = {}
    pools: dict[str, Head] = {}


def install(folder, monkeypatch):
    """Makes the method known to this process and to those that it starts."""
    info = folder / "toy-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT}")
