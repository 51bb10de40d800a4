"""A run as plain data: which steps it has, and what each waits for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product

from sparring.loop.table import STAGES, Stage, stage_named
from sparring.recipe.schema import Recipe


@dataclass(frozen=True)
class Step:
    entry: Stage
    offset: int | None = None
    """The place of its generation or round in the run. A generation's number is in the store."""
    shards: int = 1
    """How many copies run side by side."""
    inputs: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The lineage: for each input, the name of the step that makes it, and of that output."""

    @property
    def stage(self) -> str:
        return self.entry.name

    @property
    def name(self) -> str:
        """`train`, `train-2`: as KFP numbers the tasks of one component."""
        return f"{self.stage}-{self.offset + 1}" if self.offset else self.stage

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(step for step, _ in self.inputs.values()))


@dataclass(frozen=True)
class Graph:
    steps: list[Step]
    """Each comes after those that it needs."""
    exit: Step
    """It runs last, however the others ended."""

    @classmethod
    def of(cls, recipe: Recipe, *, packed: bool = True) -> "Graph":
        """Without `packed`, `cluster.pack` has no effect."""
        pack = recipe.cluster.pack if packed else "stage"
        generations = range(0 if recipe.sweep else recipe.generations)
        offsets: dict[str, Sequence[int | None]] = {
            "run": [None],
            "generation": generations if pack == "stage" else [],
            "pack": {"stage": range(0), "generation": generations, "run": generations[:1]}[pack],
            "round": range(recipe.rounds),
        }
        *stages, last = STAGES
        wanted = [stage for stage in stages if stage.when(recipe)]
        groups = groupby(wanted, lambda stage: stage.per)
        places = [place for per, group in groups for place in product(offsets[per], group)]
        return cls(_linked(recipe, places), Step(last))


def generation_steps(recipe: Recipe, offsets: Iterable[int]) -> list[Step]:
    """The steps of some generations, as a packed step or a sweep's trial does them."""
    stages = [stage for stage in STAGES if stage.per == "generation" and stage.when(recipe)]
    return _linked(recipe, product(offsets, stages))


def _linked(recipe: Recipe, places: Iterable[tuple[int | None, Stage]]) -> list[Step]:
    """An input that no earlier step makes is left out, and so is `data` where there is none."""
    steps, makers = list[Step](), dict[str, str]()
    for offset, stage in places:
        read = {name: o if isinstance(o, str) else o(recipe) for name, o in stage.inputs.items()}
        inputs = {name: (makers[o], o) for name, o in read.items() if o in makers}
        steps.append(step := Step(stage, offset, shards_of(recipe, stage), inputs))
        makers |= {made: step.name for made in stage.outputs if made != "data" or recipe.ingests}
    return steps


def shards_of(recipe: Recipe, stage: Stage) -> int:
    return stage.shards(recipe) if stage.shards else 1


def packed_offsets(recipe: Recipe, offset: int) -> range:
    """The generations of the packed step that starts at `offset`."""
    return range(offset, recipe.generations if recipe.cluster.pack == "run" else offset + 1)


def title(recipe: Recipe, stage: str, offset: int | None, shard: int | None = None) -> str:
    """A step as people see it: `ingest`, `train 1 of 3`, `collect 1 of 3, shard 0`."""
    several = shard is not None and shards_of(recipe, stage_named(stage)) > 1
    if stage == "generations":
        stage, offset = (stage, None) if recipe.cluster.pack == "run" else ("generation", offset)
    place = "" if offset is None else f" {offset + 1} of {recipe.rounds or recipe.generations}"
    return f"{stage}{place}{f', shard {shard}' * several}"
