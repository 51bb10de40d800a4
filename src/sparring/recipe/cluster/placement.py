"""What a stage asks of the cluster, and the node labels and taints that this comes to."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.cluster.names import (
    Annotation,
    Cpu,
    Image,
    LabelKey,
    LabelValue,
    Memory,
    MountPath,
    ObjectName,
)

Provider = Literal["generic", "gke", "eks", "aks"]

_RESOURCES = {"gpu": "nvidia.com/gpu", "tpu": "google.com/tpu"}
_GKE_GPU = "cloud.google.com/gke-accelerator"
_NVIDIA_GPU = "nvidia.com/gpu.product"
_TPU = "cloud.google.com/gke-tpu-accelerator"
_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
ACCELERATOR_KEYS = frozenset({*_RESOURCES.values(), _GKE_GPU, _NVIDIA_GPU, _TPU, _TPU_TOPOLOGY})
"""The labels and taints that mark a pool of accelerators."""
SPOT_LABELS = {
    "gke": ("cloud.google.com/gke-spot", "true"),
    "eks": ("eks.amazonaws.com/capacityType", "SPOT"),
    "aks": ("kubernetes.azure.com/scalesetpriority", "spot"),
}


class Toleration(Settings):
    key: LabelKey
    """The pod tolerates the taint with this key."""
    value: LabelValue | None = None
    """The taint must have this value. Without one, it is tolerated whatever its value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint must have this effect. Without one, every effect is tolerated."""

    def to_kubernetes(self) -> dict[str, str]:
        operator = "Exists" if self.value is None else "Equal"
        return {**self.model_dump(exclude_none=True), "operator": operator}


class Accelerator(Settings):
    kind: Literal["gpu", "tpu"]
    """A `gpu` is asked for as `nvidia.com/gpu`, and a `tpu` as `google.com/tpu`. The taint of that
    name is tolerated."""
    type: LabelValue | None = None
    """The pod needs this model, as the nodes' label names it, such as `nvidia-l4`. A TPU must have
    a type."""
    count: PositiveInt = 1
    """One pod gets this many GPUs or TPU chips."""
    topology: str | None = Field(None, pattern=r"^[1-9][0-9]*(x[1-9][0-9]*){1,2}$")
    """A TPU slice has this shape, such as `4x4`. It must hold `count` chips, times `train.hosts`
    for the stage `train`."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "gpu" and self.topology:
            raise SettingError("topology", "only TPUs have a topology; remove it")
        if self.kind == "tpu" and not self.type:
            raise SettingError("type", "a TPU needs its type, such as tpu-v5-lite-podslice")
        if self.kind == "tpu" and not self.topology:
            raise SettingError("topology", "a TPU needs the shape of its slice, such as 2x2")
        if self.chips % self.count:
            raise SettingError(
                "count",
                f"the {self.chips} chips of a {self.topology} slice do not split into hosts of "
                f"{self.count}; give the number of chips on one node",
            )
        return self

    @property
    def chips(self) -> int:
        """The accelerators that must be taken together."""
        return math.prod(map(int, self.topology.split("x"))) if self.topology else self.count

    @property
    def resource(self) -> str:
        return _RESOURCES[self.kind]

    def node_selector(self, provider: Provider) -> dict[str, str]:
        if self.type is None:
            return {}
        if self.topology:
            return {_TPU: self.type, _TPU_TOPOLOGY: self.topology}
        return {_GKE_GPU if provider == "gke" else _NVIDIA_GPU: self.type}


class Volume(Settings):
    path: MountPath
    """The volume is mounted at this path."""
    claim: ObjectName | None = None
    """The volume is the PersistentVolumeClaim of this name."""
    config_map: ObjectName | None = None
    """The volume is the ConfigMap of this name."""
    memory: Memory | None = None
    """The volume is an empty folder in memory, of this size."""
    read_only: bool = False
    """Set this to mount a claim without the right to write."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.claim, self.config_map, self.memory))) != 1:
            raise SettingError("path", "a volume needs one of claim, config_map and memory")
        return self

    def source(self) -> dict[str, Any]:
        if self.claim:
            return {"persistentVolumeClaim": {"claimName": self.claim}}
        if self.config_map:
            return {"configMap": {"name": self.config_map}}
        return {
            "emptyDir": {"medium": "Memory"} | ({"sizeLimit": self.memory} if self.memory else {})
        }


def with_shared_memory(volumes: list[Volume]) -> list[Volume]:
    """NCCL needs more of it than a container's 64 MiB."""
    given = any(volume.path == "/dev/shm" for volume in volumes)
    return volumes if given else [*volumes, Volume.model_construct(path="/dev/shm")]


class Placement(Settings):
    """One stage's wishes. A key that is left out takes its value from `cluster.defaults`."""

    image: Image | None = None
    """The stage runs in this image, in place of `cluster.image`. Manifests record it."""
    cpu: Cpu | None = None
    """The pod requests this much CPU, such as `4` or `500m`. It has no CPU limit."""
    memory: Memory | None = None
    """The pod requests this much memory, such as `16Gi`, and is limited to it."""
    accelerator: Accelerator | None = None
    """With this section, the pod gets GPUs or TPU chips."""
    node_selector: dict[LabelKey, LabelValue] | None = None
    """The pod runs only on nodes that have these labels."""
    tolerations: list[Toleration] | None = None
    """The pod tolerates these taints. Each entry has a `key`, and may have a `value` and an
    `effect`."""
    spot: bool | None = None
    """Set this to select and tolerate the provider's spot nodes."""
    retries: NonNegativeInt | None = None
    """A failed step is tried again this many times, by default 2. The first retry comes after 10 s,
    and the wait then doubles."""
    timeout_seconds: PositiveInt | None = None
    """One attempt may take this many seconds."""
    start_timeout_seconds: PositiveInt | None = None
    """The run fails if a pod waits this many seconds to start, by default an hour. Waiting for
    nodes that the run's own pods hold does not count."""
    labels: dict[LabelKey, LabelValue] | None = None
    """The pod gets these labels, beside the `sparring/line` and `sparring/stage` that every step's
    pod has."""
    annotations: dict[LabelKey, Annotation] | None = None
    """The pod gets these annotations."""
    volumes: list[Volume] | None = None
    """The pod mounts these volumes. Each has a `path`, and a `claim` (perhaps `read_only`), a
    `config_map` or a size of `memory`."""
    ephemeral_storage: Memory | None = None
    """The pod requests this much local disk, and is limited to it."""
    priority_class: ObjectName | None = None
    """The pod has the PriorityClass of this name."""
    queue: LabelValue | None = None
    """The pod waits in the Kueue LocalQueue of this name."""

    @model_validator(mode="after")
    def _can_be_told_apart(self) -> Self:
        for key in ("labels", "annotations"):
            if any(name.startswith("sparring/") for name in getattr(self, key) or {}):
                raise SettingError(key, "keys that start with sparring/ are Sparring's own")
        if len({volume.path for volume in self.volumes or []}) < len(self.volumes or []):
            raise SettingError("volumes", "two volumes have the same path")
        return self

    def over(self, defaults: "Placement") -> "Placement":
        return defaults.model_copy(update={key: value for key, value in self if value is not None})


@dataclass(frozen=True)
class Pod:
    """A placement with the defaults filled in, in the terms of a pod's specification."""

    image: str
    cpu: str | None
    memory: str | None
    accelerator: Accelerator | None
    node_selector: dict[str, str]
    tolerations: list[dict[str, str]]
    env: dict[str, str]
    retries: int
    timeout_seconds: int | None
    start_timeout_seconds: int
    labels: dict[str, str]
    annotations: dict[str, str]
    volumes: list[Volume]
    ephemeral_storage: str | None
    priority_class: str | None
    queue: str | None

    def metadata(self, line: str, stage: str) -> dict[str, dict[str, str]]:
        """A label may be too short for the line's name, so an annotation has it too."""
        own = {"sparring/line": line[:63].strip("._-"), "sparring/stage": stage}
        return {
            "labels": self.labels | own | ({QUEUE_LABEL: self.queue} if self.queue else {}),
            "annotations": self.annotations | {"sparring/line": line},
        }

    def resources(self) -> dict[str, dict[str, str]]:
        """A container's `resources`."""
        amounts = {"memory": self.memory, "ephemeral-storage": self.ephemeral_storage}
        limits = {name: amount for name, amount in amounts.items() if amount}
        if self.accelerator:
            limits[self.accelerator.resource] = str(self.accelerator.count)
        return {"requests": ({"cpu": self.cpu} if self.cpu else {}) | limits, "limits": limits}


def mounted(volumes: list[Volume]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A pod's `volumes`, and its container's `volumeMounts`."""
    named = {f"volume-{number}": volume for number, volume in enumerate(volumes)}
    return [{"name": name} | volume.source() for name, volume in named.items()], [
        {"name": name, "mountPath": volume.path, "readOnly": volume.read_only}
        for name, volume in named.items()
    ]
