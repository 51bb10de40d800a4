"""A run as plain data: which steps it has, what each waits for, and where each runs."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sparring.recipe.cluster import Stage
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe

Kind = Stage | Literal["watch", "generations", "trials", "select"]
"""Beside the six stages, a cluster's run has a step that watches for pods that cannot start, and
perhaps packed steps, each of which does every stage of one generation or more. A sweep has rounds
instead, in which trials are trained and the next are selected."""

SHARDED = ("collect", "trials")
"""The steps that take a shard's number, even where there is only one."""

_SWEEP_PODS = 4


@dataclass(frozen=True)
class Step:
    stage: Kind
    pod: Pod
    offset: int | None = None
    """The generation's place in the run. Its number is in the store."""
    shards: int = 1
    """How many copies run side by side."""
    inputs: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The lineage: for each input, the name of the step that makes it, and of that output."""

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
    """Runs last, however the others ended."""

    @classmethod
    def of(cls, recipe: Recipe, *, local: bool = False) -> "Graph":
        steps: list[Step] = []

        def add(stage: Kind, offset: int | None = None, **inputs: tuple[str, str]) -> str:
            shards = shards_of(recipe, stage)
            pod = recipe.cluster.step(stage, recipe.train.hosts)
            steps.append(Step(stage, pod, offset, shards, inputs))
            return steps[-1].name

        before = add("ingest")
        report = Step("report", recipe.cluster.placement("report"))
        if not local:
            # Placed as the report is: if this can start, so can the report of what it finds.
            small: dict[str, Any] = {
                "cpu": report.pod.cpu and "50m",
                "memory": report.pod.memory and "512Mi",
                "volumes": [],
                "queue": None,
            }
            steps.append(
                Step("watch", replace(report.pod, **small, retries=10, timeout_seconds=None))
            )
        for offset in range(recipe.rounds):
            results = (add("trials", offset, plan=(before, "plan")), "results")
            before = add("select", offset, results=results)
        if recipe.sweep:
            return cls(steps, report)
        for offset in range(1 if recipe.cluster.pack == "run" else recipe.generations):
            head, champion = (before, "head"), (before, "champion")
            read = {"data": ("ingest", "data")} if recipe.ingests else {}
            if recipe.cluster.pack != "stage":
                before = add("generations", offset, parent=head, incumbent=champion, **read)
                continue
            if recipe.collects:
                player = champion if recipe.collect.player == "champion" else head
                read["episodes"] = (add("collect", offset, player=player), "episodes")
            challenger = (add("train", offset, parent=head, **read), "checkpoint")
            verdict = (add("evaluate", offset, challenger=challenger, champion=champion), "verdict")
            before = add("promote", offset, challenger=challenger, verdict=verdict)
        return cls(steps, report)


def shards_of(recipe: Recipe, stage: str) -> int:
    if stage == "trials" and (sweep := recipe.sweep):
        return min(sweep.parallel or _SWEEP_PODS, len(sweep.waves[0]) * sweep.seeds)
    return recipe.collect.shards if stage == "collect" else 1


def packed_offsets(recipe: Recipe, offset: int) -> range:
    """The generations of the packed step that starts at `offset`."""
    return range(offset, recipe.generations if recipe.cluster.pack == "run" else offset + 1)


def stages(recipe: Recipe) -> list[tuple[Stage, list[int] | list[None]]]:
    """A generation's stages in their order, each with its shards."""
    rest: list[tuple[Stage, Any]] = [("train", [None]), ("evaluate", [None]), ("promote", [None])]
    return [("collect", list(range(recipe.collect.shards))), *rest] if recipe.collects else rest


def title(recipe: Recipe, stage: str, offset: int | None, shard: int | None = None) -> str:
    """A step as people see it: `ingest`, `train 1 of 3`, `collect 1 of 3, shard 0`."""
    if stage == "generations":
        stage, offset = (stage, None) if recipe.cluster.pack == "run" else ("generation", offset)
    place = "" if offset is None else f" {offset + 1} of {recipe.rounds or recipe.generations}"
    several = shard is not None and shards_of(recipe, stage) > 1
    return f"{stage}{place}{f', shard {shard}' * several}"
