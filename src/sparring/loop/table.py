"""The stages. A run's graph, its pods, Kubeflow's components and `sparring step` derive from here.

To add a stage, write its function and add one entry to `STAGES`.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sparring.arena.results import Evaluation
from sparring.common.errors import InputError
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe
from sparring.store.generations import Row
from sparring.store.records.checksummed_json import Document
from sparring.store.records.results import Episodes, Trained

_SWEEP_PODS = 4


@dataclass(frozen=True)
class Stage:
    name: str
    run: str | None
    """Its function, as `module:name`, which is imported late since some stages need no JAX.

    A generation's stage gets the `Generation`, the `Run` and perhaps its shard; any other gets
    its `Task`. None leaves the work to the back end.
    """
    per: Literal["run", "generation", "round"]
    """How often it comes. A round is a sweep's."""
    placement: str
    """The key under `cluster` that places its pod."""
    inputs: Mapping[str, str | Callable[[Recipe], str]] = field(default_factory=dict)
    """The output that each input reads. The step waits for the latest step that made one."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """Each output's kind of artifact in Kubeflow. The work itself is in the store."""
    result: type[Document] = Document
    """What the summary of each of its manifests must be."""
    when: Callable[[Recipe], object] = lambda recipe: True
    shards: Callable[[Recipe], int] | None = None
    """How many copies run side by side. Each is told its number, even if it is the only one."""
    ahead: Callable[[Recipe], int] = lambda recipe: 0
    """1 if it works while the generation before its own is trained and judged."""
    joins: Literal["cpu", "any"] | None = None
    """It is light, and joins a neighbour's pod that has room for it: one without an accelerator
    or, if it takes less time than a pod's start, any."""
    supervises: bool = False
    """Whether it runs other steps. Its function then gets the `Supervisor` before the `Task`."""
    compiles: bool = True
    """Whether its pod keeps in the store what JAX has compiled."""
    alias: str | None = None
    """What Kubeflow's component calls it, if another entry has the same name."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """What an orchestrator tells a step. One without inputs may start before the run exists."""
        if not self.inputs:
            return "recipe", "store", "seed", "overrides", "run_id"
        place = () if self.per == "run" else ("offset",)
        return "store", "run_id", *place, *(("shard",) if self.shards else ())

    @property
    def function(self) -> Callable[..., Any]:
        assert self.run
        found: Callable[..., Any] = pkgutil.resolve_name(self.run)
        return found

    def placed_as(self, recipe: Recipe) -> str:
        packed = self.per == "generation" and recipe.cluster.pack in ("generation", "run")
        return "train" if packed else self.placement

    def pod(self, recipe: Recipe, hosts: int | None = None) -> Pod:
        """`hosts` are those of a plan, which may differ from the recipe's."""
        hosts = (hosts or recipe.train.hosts) if self.name == "train" else 1
        return recipe.cluster.step(self.placed_as(recipe), hosts)


def _player(recipe: Recipe) -> str:
    return "champion" if recipe.collect.player == "champion" else "head"


def _trial_pods(recipe: Recipe) -> int:
    sweep = recipe.sweep
    assert sweep
    return min(sweep.parallel or _SWEEP_PODS, len(sweep.waves[0]) * sweep.seeds)


STAGES = [
    Stage(
        "ingest",
        "sparring.loop.start:start_line",
        per="run",
        placement="ingest",
        outputs={"data": "Dataset", "head": "Model", "champion": "Model", "origins": "Markdown"},
        when=lambda recipe: not recipe.sweep,
        joins="cpu",
    ),
    Stage(
        "ingest",
        "sparring.loop.start:start_sweep",
        per="run",
        placement="ingest",
        outputs={"plan": "Dataset"},
        when=lambda recipe: recipe.sweep,
        alias="begin_sweep",
    ),
    Stage(
        "collect",
        "sparring.loop.stages.collect:collect",
        per="generation",
        placement="collect",
        inputs={"player": _player},
        outputs={"episodes": "Dataset"},
        result=Episodes,
        when=lambda recipe: recipe.collects,
        shards=lambda recipe: recipe.collect.shards,
        ahead=lambda recipe: recipe.collect.lag,
    ),
    Stage(
        "train",
        "sparring.loop.stages.train:train",
        per="generation",
        placement="train",
        inputs={"parent": "head", "data": "data", "episodes": "episodes"},
        outputs={"checkpoint": "Model", "metrics": "Metrics"},
        result=Trained,
    ),
    Stage(
        "evaluate",
        "sparring.loop.stages.evaluate:evaluate_or_mend",
        per="generation",
        placement="evaluate",
        inputs={"challenger": "checkpoint", "champion": "champion"},
        outputs={"verdict": "Metrics"},
        result=Evaluation,
    ),
    Stage(
        "promote",
        "sparring.loop.stages.promote:promote_and_deliver",
        per="generation",
        placement="promote",
        inputs={"challenger": "checkpoint", "verdict": "verdict"},
        outputs={"head": "Model", "champion": "Model"},
        result=Row,
        joins="any",
        compiles=False,
    ),
    Stage(
        "trials",
        "sparring.loop.trials:train_round",
        per="round",
        placement="train",
        inputs={"plan": "plan"},
        outputs={"results": "Dataset"},
        shards=_trial_pods,
        supervises=True,
    ),
    Stage(
        "select",
        "sparring.loop.sweep.select:select",
        per="round",
        placement="train",
        inputs={"results": "results"},
        outputs={"plan": "Dataset"},
    ),
    Stage(
        "report",
        None,
        per="run",
        placement="report",
        outputs={"page": "HTML", "summary": "Markdown"},
        compiles=False,
    ),
]
"""Each comes after those whose outputs it reads. The last one runs however the others ended."""


def stage_named(name: str, recipe: Recipe | None = None) -> Stage:
    """Of two entries with one name, this is the one that the recipe uses."""
    if not (named := [stage for stage in STAGES if stage.name == name]):
        names = ", ".join(dict.fromkeys(stage.name for stage in STAGES))
        raise InputError(f"There is no stage {name!r}. Name one of {names}.")
    return next((stage for stage in named if recipe and stage.when(recipe)), named[0])
