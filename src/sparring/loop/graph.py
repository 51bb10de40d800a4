"""A run as plain data: which steps it has, and what each waits for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from typing import NamedTuple

from sparring.loop import packing
from sparring.loop.table import STAGES, Stage, stage_named
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe

_MOST_RETRY_SHARES = 10


class Output(NamedTuple):
    """An artifact in Kubeflow."""

    what: str
    """Its name in the table of stages, or else `generation` or `generations`."""
    kind: str
    offset: int | None


@dataclass(frozen=True)
class Step:
    entry: Stage
    offset: int | None = None
    """The place of its generation or round in the run. A generation's number is in the store."""
    shards: int = 1
    """How many copies run side by side."""
    inputs: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The lineage: for each input, the name of the step that makes it, and of that output."""
    after: tuple[str, ...] = ()
    """The steps that it waits for although it reads nothing of theirs."""
    number: int = 1
    """Its place among the run's steps of the same stage."""
    parts: tuple["Step", ...] = ()
    """The steps that its pod does, if they are several. It is named and placed as one of them."""
    outputs: dict[str, Output] = field(default_factory=dict)

    @classmethod
    def of(cls, stage: Stage, offset: int | None = None) -> "Step":
        outputs = {name: Output(name, kind, offset) for name, kind in stage.outputs.items()}
        return cls(stage, offset, number=(offset or 0) + 1, outputs=outputs)

    @property
    def stage(self) -> str:
        return self.entry.name

    @property
    def name(self) -> str:
        """`train`, `train-2`: as KFP numbers the tasks of one component."""
        return f"{self.stage}-{self.number}" if self.number > 1 else self.stage

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys([*(step for step, _ in self.inputs.values()), *self.after]))

    @property
    def parameters(self) -> tuple[str, ...]:
        """What an orchestrator tells it."""
        if not self.parts:
            return self.entry.parameters
        first = self.parts[0].entry.parameters
        return *(name for name in first if name not in ("offset", "shard")), "offset"

    def generations(self) -> list[int]:
        """The offsets of the generations that its pod trains."""
        return [part.offset or 0 for part in self.parts if part.stage == "train"]

    def beat(self, recipe: Recipe) -> int:
        """The offset of the generation that is trained while this step works."""
        return max((self.offset or 0) - self.entry.ahead(recipe), 0)

    def pod(self, recipe: Recipe) -> Pod:
        """A pod that does several steps times and retries each by itself.

        Its own retries are for the times when it is taken away, so they grow with its work.
        """
        pod = self.entry.pod(recipe)
        if not self.parts:
            return pod
        stages = {part.stage: part.entry for part in self.parts if not part.entry.joins}
        retries = max(stage.pod(recipe).retries for stage in stages.values())
        shares = min(max(len(self.generations()), 1), _MOST_RETRY_SHARES)
        return replace(pod, retries=retries * shares, timeout_seconds=None)

    def title(self, recipe: Recipe, shard: int | None = None) -> str:
        """Such as `train 1 of 3`, `collect + train 1 of 3` or `generations 1 to 3 of 3`."""
        if not self.parts:
            return title(recipe, self.stage, self.offset, shard)
        trained, of = self.generations(), f"of {recipe.generations}"
        if len(trained) > 1:
            return f"generations {trained[0] + 1} to {trained[-1] + 1} {of}"
        work = [part for part in self.parts if not part.entry.joins]
        names = list(dict.fromkeys(part.stage for part in work))
        what = "generation" if {"train", "evaluate"} <= set(names) else " + ".join(names)
        return f"{what} {(self.offset or 0) + 1} {of}"


@dataclass(frozen=True)
class Graph:
    steps: list[Step]
    """Each comes after those that it needs."""
    exit: Step
    """It runs last, however the others ended."""
    crowded: bool = False
    """Whether it has fewer pods than `cluster.pack` asks for, since those were too many."""

    @classmethod
    def of(cls, recipe: Recipe, *, packed: bool = True) -> "Graph":
        """Without `packed`, every stage is a step of its own."""
        offsets: dict[str, Sequence[int | None]] = {
            "run": [None],
            "generation": range(0 if recipe.sweep else recipe.generations),
            "round": range(recipe.rounds),
        }
        *stages, last = STAGES
        groups = groupby([stage for stage in stages if stage.when(recipe)], lambda stage: stage.per)
        steps = _linked(recipe, [product(offsets[per], group) for per, group in groups])
        if not packed:
            return cls(steps, Step.of(last))
        pods, crowded = packing.share_pods(recipe, steps)
        return cls(_packed(recipe, pods), Step.of(last), crowded)

    def step(self, stage: str, offset: int | None) -> Step | None:
        return next((s for s in self.steps if (s.stage, s.offset) == (stage, offset)), None)


def generation_steps(recipe: Recipe, offsets: Iterable[int]) -> list[Step]:
    """The steps of some generations, as a sweep's trial does them."""
    stages = [stage for stage in STAGES if stage.per == "generation" and stage.when(recipe)]
    return _linked(recipe, [product(offsets, stages)])


def _linked(recipe: Recipe, phases: Iterable[Iterable[tuple[int | None, Stage]]]) -> list[Step]:
    """An input that no earlier step makes is left out, and so is `data` where there is none."""
    steps, makers = list[Step](), defaultdict[str, list[Step]](list)
    for phase in phases:
        own, previous = list[Step](), dict[str, str]()
        for offset, stage in phase:
            ahead, inputs = stage.ahead(recipe), {}
            for name, source in stage.inputs.items():
                output = source if isinstance(source, str) else source(recipe)
                # A step that works ahead cannot wait for the generation that it overlaps.
                known = [
                    maker
                    for maker in makers[output]
                    if not ahead or maker.offset is None or maker.offset < (offset or 0) - ahead
                ]
                if known:
                    inputs[name] = (known[-1].name, output)
            after = (previous[stage.name],) if ahead and stage.name in previous else ()
            shards = shards_of(recipe, stage)
            step = replace(Step.of(stage, offset), shards=shards, inputs=inputs, after=after)
            own.append(step)
            previous[stage.name] = step.name
            for made in stage.outputs.keys() - ([] if recipe.ingests else ["data"]):
                makers[made] = [*makers[made][-1:], step]
        steps += sorted(own, key=lambda step: (step.beat(recipe), -step.entry.ahead(recipe)))
    return steps


def _packed(recipe: Recipe, pods: list[list[Step]]) -> list[Step]:
    """One step for each pod, with the edges that run between pods."""
    counts, leads, home = Counter[str](), list[Step](), dict[str, str]()
    for parts in pods:
        lead = packing.lead(parts)
        counts[lead.stage] += 1
        leads.append(replace(lead, number=counts[lead.stage]))
        home |= {part.name: leads[-1].name for part in parts}
    steps, read = list[Step](), defaultdict[str, set[str]](set)
    for step, parts in reversed(list(zip(leads, pods, strict=True))):  # Readers come first.
        if len(parts) > 1:
            step = replace(step, parts=tuple(parts))
            step = replace(step, outputs=_outputs(recipe, step, read[step.name]))
        inputs = dict[str, tuple[str, str]]()
        for name, (maker, output) in (each for part in parts for each in part.inputs.items()):
            if home[maker] != step.name and (home[maker], output) not in inputs.values():
                while name in inputs or name in step.outputs:
                    name = f"earlier_{name}"
                inputs[name] = (home[maker], output)
                read[home[maker]].add(output)
        after = {home[name] for part in parts for name in part.after} - {step.name}
        steps.append(replace(step, inputs=inputs, after=tuple(sorted(after))))
    return steps[::-1]


def _outputs(recipe: Recipe, step: Step, read: Collection[str]) -> dict[str, Output]:
    """The last of each that its parts make. `read` are those that later pods take.

    Kubeflow draws them in one row, so each of several generations gets a single artifact.
    """
    made = {name: output for part in step.parts for name, output in part.outputs.items()}
    if not recipe.ingests:
        made.pop("data", None)
    if len(trained := step.generations()) <= 1:
        return made
    kept = {n: o for n, o in made.items() if o.offset is None or n in read or n == "champion"}
    shown = trained[-packing.MOST_GENERATIONS :]
    kept |= {f"generation_{each + 1}": Output("generation", "Model", each) for each in shown}
    return kept | {"metrics": Output("generations", "Metrics", trained[-1])}


def shards_of(recipe: Recipe, stage: Stage) -> int:
    return stage.shards(recipe) if stage.shards else 1


def title(recipe: Recipe, stage: str, offset: int | None, shard: int | None = None) -> str:
    """A stage's work as people see it: `ingest`, `train 1 of 3`, `collect 1 of 3, shard 0`."""
    several = shard is not None and shards_of(recipe, stage_named(stage)) > 1
    place = "" if offset is None else f" {offset + 1} of {recipe.rounds or recipe.generations}"
    return f"{stage}{place}{f', shard {shard}' * several}"
