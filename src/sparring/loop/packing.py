"""Which of a run's steps share a pod."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol, TypeVar

from sparring.loop.table import Stage, stage_named
from sparring.recipe.cluster.names import amount
from sparring.recipe.cluster.placement import Pod
from sparring.recipe.schema import Recipe

MOST_GENERATIONS = 50
"""In one pod. Each has an artifact, and Kubeflow names all of a pod's in one argument."""
MOST_PODS = {"kubeflow": 75, "argo": 600}
"""About as many as the 1 MiB of a Workflow holds."""

_SIZES = ("cpu", "memory", "ephemeral_storage")
_PLACE = ("image", "node_selector", "tolerations", "spot", "priority_class", "queue")


class _Step(Protocol):
    @property
    def entry(self) -> Stage: ...
    @property
    def offset(self) -> int | None: ...
    @property
    def shards(self) -> int: ...
    def beat(self, recipe: Recipe) -> int: ...


S = TypeVar("S", bound=_Step)


def share_pods(recipe: Recipe, steps: Sequence[S]) -> tuple[list[list[S]], bool]:
    """Each pod's steps, and whether they are packed tighter than asked, to fit a Workflow."""

    def pods(groups: list[list[S]]) -> int:
        return sum(lead(parts).shards for parts in groups)

    asked = _grouped(recipe, steps, tight=False)
    if pods(asked) > MOST_PODS[recipe.cluster.backend]:
        tight = _grouped(recipe, steps, tight=True)
        if pods(tight) < 0.9 * pods(asked):  # Where shards take most pods, it would not help.
            return tight, True
    return asked, False


def lead(parts: Sequence[S]) -> S:
    """The step that a pod is named and placed as."""
    return min(parts, key=lambda part: _rank(part.entry))


def _rank(stage: Stage) -> tuple[bool, bool]:
    return stage.name != "train", bool(stage.joins)


def _grouped(recipe: Recipe, steps: Sequence[S], tight: bool) -> list[list[S]]:
    pack = recipe.cluster.pack
    if pack == "stage" and not tight:
        return [[step] for step in steps]
    by_hand = pack in ("generation", "run")
    # Work that is to overlap with training needs a pod's cores and memory for itself.
    overlaps = not (by_hand or tight) and any(step.entry.ahead(recipe) for step in steps)
    singly = overlaps or (pack == "generation" and not tight)
    span = math.inf if pack == "run" else 1 if singly else MOST_GENERATIONS

    def is_alone(step: S) -> bool:
        if by_hand:
            return step.entry.per != "generation"
        if step.entry.per != "generation" and not step.entry.joins:
            return True
        starts_workers = step.entry.name == "train" and recipe.train.hosts > 1
        is_ahead = overlaps and step.beat(recipe) != (step.offset or 0)
        return step.shards > 1 or starts_workers or is_ahead

    @cache
    def can_share(names: frozenset[str]) -> bool:
        stages = [stage_named(name, recipe) for name in sorted(names)]
        host = min(stages, key=_rank)
        return by_hand or (not host.joins and all(_suits(recipe, each, host) for each in stages))

    pods, names = list[list[S]](), frozenset[str]()
    for step in steps:
        is_open = pods and not (is_alone(step) or is_alone(pods[-1][0]))
        is_open = is_open and step.beat(recipe) - pods[-1][0].beat(recipe) < span
        if is_open and can_share(names | {step.entry.name}):
            pods[-1].append(step)
            names |= {step.entry.name}
        else:
            pods.append([step])
            names = frozenset([step.entry.name])
    return pods


def _suits(recipe: Recipe, stage: Stage, host: Stage) -> bool:
    """Whether a stage gets in the pod of `host` all that it asks for, and holds little else."""
    own, pod = stage.pod(recipe), host.pod(recipe)
    if not stage.joins:
        return _place(own) == _place(pod)
    if pod.accelerator and stage.joins != "any":
        return False
    cluster = recipe.cluster
    named, there = getattr(cluster, stage.placement), getattr(cluster, host.placement)
    there = there.over(cluster.defaults)
    return (
        all(amount(getattr(own, size)) <= amount(getattr(pod, size)) for size in _SIZES)
        and all(getattr(named, key) in (None, getattr(there, key)) for key in _PLACE)
        # An accelerator's image is the common one with that accelerator's libraries.
        and (own.image == pod.image or bool(pod.accelerator))
        and all(volume in pod.volumes for volume in own.volumes)
        and own.labels.items() <= pod.labels.items()
        and own.annotations.items() <= pod.annotations.items()
    )


def _place(pod: Pod) -> Pod:
    """A pod without its limits, which each step keeps for itself."""
    return replace(pod, retries=0, timeout_seconds=None, start_timeout_seconds=0)
