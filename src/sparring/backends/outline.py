"""A run's recipe, store and id, read back from its Workflow or its pipeline.

Only the keys that all methods share are read, so that no method's or user's code is imported. A
later release or a plug-in may put there what this release refuses. Such a key takes its default,
since a run that could not be read would be neither ended nor announced.
"""

import copy
import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

from pydantic import PositiveInt, ValidationError

from sparring.backends.literals import plain
from sparring.backends.workflow import Workflow
from sparring.common.errors import InputError
from sparring.loop.graph import Graph
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import LINE_NAME, Recipe
from sparring.recipe.sections.collecting import Collect
from sparring.recipe.sections.operations import Notify
from sparring.recipe.sections.sweep import Sweep
from sparring.recipe.sections.training import Train

KFP_RUN = "pipeline/runid"
"""The label by which Kubeflow ties a Workflow to its run."""

S = TypeVar("S", bound=Settings)


class _Heading(Settings):
    name: str
    method: str = ""
    seed: int = 0
    generations: PositiveInt = 1


class Outline(Recipe):
    """What lays a run out and announces its end. Every other key has its default."""

    whole: dict[str, Any]
    has_collect_stage: bool
    has_data: bool
    unread: list[str]
    """The dotted keys of `cluster` that were refused, and so have their defaults."""

    @classmethod
    def within(cls, definition: object) -> "Outline | None":
        """The recipe that was compiled into a Workflow, a CronWorkflow or a pipeline."""
        packed = next((each for each in _objects(definition) if _is_packed(each)), None)
        return cls.of(packed) if packed else None

    @classmethod
    def of(cls, packed: dict[str, Any]) -> "Outline":
        whole, unread = packed["recipe"], list[str]()
        if not (heading := _read(_Heading, whole)):
            raise InputError(
                f"A recipe of Sparring {packed['release']} names no line. Use that release or a "
                "newer one."
            )
        # The other keys of `collect` and `train` may name the user's code, and lay nothing out.
        collect = _only(("shards", "lag", "player"), whole.get("collect"))
        return cls.model_construct(
            **dict(heading),
            collect=_read(Collect, collect) or Collect(),
            train=_read(Train, _only(("hosts",), whole.get("train"))) or Train(),
            cluster=_read(Cluster, whole.get("cluster"), unread) or Cluster(),
            notify=_read(Notify, whole.get("notify")) or Notify(),
            sweep=_read(Sweep, whole.get("sweep")),
            whole=whole,
            has_collect_stage=packed.get("collects", True),
            has_data=packed.get("ingests", True),
            unread=unread,
        )

    @property
    def collects(self) -> bool:
        return self.has_collect_stage

    @property
    def ingests(self) -> bool:
        return self.has_data

    @property
    def images(self) -> list[str]:
        placed = (getattr(section, "image", None) for _, section in self.cluster)
        return list(dict.fromkeys(filter(None, [self.cluster.image, *placed])))

    def to_json(self) -> dict[str, Any]:
        return self.whole | {"name": self.name}


@dataclass(frozen=True)
class ClusterRun:
    id: str
    store: str
    recipe: Outline
    resource: dict[str, Any]

    @classmethod
    def of(cls, resource: dict[str, Any]) -> Self | None:
        """None for a Workflow that is not Sparring's."""
        spec = resource.get("spec", {})
        if not (recipe := Outline.within(spec)):
            return None
        given = _parameters(spec)
        # A clone may train another line. One whose overrides are bad fails on the compiled line.
        with suppress(ValueError):
            for word in shlex.split(given.get("overrides") or ""):
                if named := re.fullmatch(f"name=({LINE_NAME})", word):
                    recipe = recipe.model_copy(update={"name": named[1]})
        metadata = resource["metadata"]
        run_id = metadata.get("labels", {}).get(KFP_RUN, metadata["name"])
        return cls(run_id, plain(given.get("store", "")).rstrip("/"), recipe, resource)

    @property
    def on_kubeflow(self) -> bool:
        return KFP_RUN in self.resource["metadata"].get("labels", {})

    def trains(self, line: str, store: str | None) -> bool:
        """None stands for any store."""
        return self.recipe.name == line and (store or self.store).rstrip("/") == self.store

    def workflow(self, pods: Sequence[dict[str, Any]] = ()) -> Workflow:
        return Workflow(self.resource, self.recipe, pods, self._graph)

    @cached_property
    def _graph(self) -> Graph:
        return Graph.of(self.recipe)


def _read(model: type[S], section: object, unread: list[str] | None = None) -> S | None:
    """The section without the values that the model refuses, or None if it needs one of those."""
    values = copy.deepcopy(_only(model.model_fields, section))
    while True:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        blamed = cause.key.split(".") if isinstance(cause, SettingError) else []
        if not (removed := _remove(values, [*first["loc"], *blamed])):
            return None
        if unread is not None:
            unread.append(".".join(map(str, removed)))


def _remove(values: Any, path: Sequence[Any]) -> list[str | int]:
    """Deletes the innermost value on the path that is there, and gives the path to it."""
    present = range(len(values)) if isinstance(values, list) else values
    if not (path and isinstance(values, dict | list) and path[0] in present):
        return []
    if not (inner := _remove(values[path[0]], path[1:])):
        del values[path[0]]
    return [path[0], *inner]


def _only(keys: Collection[str], section: object) -> dict[str, Any]:
    """A method's own keys are left out, and so are a later release's."""
    return (
        {key: section[key] for key in section if key in keys} if isinstance(section, dict) else {}
    )


def _parameters(spec: dict[str, Any]) -> dict[str, Any]:
    given = spec.get("arguments", {}).get("parameters", [])
    if "store" in (values := {each["name"]: each.get("value") for each in given}):
        return values
    of_kubeflow = (each.get("parameterValues", {}) for each in _objects(spec))
    return next((each for each in of_kubeflow if "store" in each), {})


def _is_packed(value: dict[str, Any]) -> bool:
    return isinstance(value.get("recipe"), dict) and "release" in value


def _objects(value: object) -> Iterator[dict[str, Any]]:
    """Kubeflow nests JSON in JSON text, at several depths."""
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _objects(each)
