"""The `cluster` section: where each stage runs."""

import re
from dataclasses import replace
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.common.version import release
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.cluster.names import (
    Image,
    LabelKey,
    LabelValue,
    Namespace,
    ObjectName,
    SecretKey,
    Text,
    Variable,
)
from sparring.recipe.cluster.placement import (
    ACCELERATOR_KEYS,
    SPOT_LABELS,
    Placement,
    Pod,
    Provider,
    Toleration,
    with_shared_memory,
)

Stage = Literal["ingest", "collect", "train", "evaluate", "promote", "report"]
STAGES: tuple[Stage, ...] = get_args(Stage)
IMAGE_VARIABLE = "SPARRING_IMAGE"
ACCELERATOR_VARIABLE = "SPARRING_ACCELERATOR"
"""What a pod was promised, such as `gpu:4`."""

_DEFAULT_RETRIES = 2
_DEFAULT_START_SECONDS = 3600
_CREDENTIAL = re.compile(r"(^|_)(API_KEY|ACCESS_KEY|SECRET|SECRET_KEY|TOKEN|PASSWORD)$")


def check_host(host: str) -> str:
    """The address of Kubeflow Pipelines without a trailing slash. Raises `ValueError`."""
    parts = urlsplit(host)
    if "@" in parts.netloc:
        raise ValueError("an address must not hold credentials; set $SPARRING_KFP_TOKEN instead")
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or re.search(r"[\s?#]", host)
    ):
        raise ValueError(
            "expected an address such as http://localhost:8080 or https://example.com/pipeline"
        )
    return host.rstrip("/")


class Secret(Settings):
    """One key of a Kubernetes Secret in the run's namespace."""

    name: ObjectName
    """The value comes from the Secret of this name."""
    key: SecretKey
    """The value is under this key of the Secret."""
    optional: bool = False
    """Set this to let pods start although the Secret or its key is missing."""


class Workers(Settings):
    """The workers of a train step on many hosts, which are placed as `cluster.train` says."""

    service_account: ObjectName = "sparring-worker"
    """The workers run as this service account."""
    grace_seconds: PositiveFloat = 600
    """Workers save and exit when the step that started them has been silent for this long."""
    deadline_seconds: PositiveInt = 24 * 3600
    """Kubernetes ends the workers after this long, whatever they are doing."""
    ttl_seconds: NonNegativeInt = 3600
    """A finished JobSet is kept for this many seconds when no step is left to delete it."""


class Cluster(Settings):
    profile: str | None = None
    """This YAML file holds `cluster` settings that many recipes share. The recipe's own keys take
    precedence."""
    backend: Literal["kubeflow", "argo"] = "kubeflow"
    """Runs are submitted to `kubeflow` Pipelines or to `argo` Workflows."""
    host: Annotated[str, AfterValidator(check_host)] | None = None
    """Kubeflow Pipelines answers at this address."""
    namespace: Namespace | None = None
    """Runs start in this Kubernetes namespace. A single-user Kubeflow ignores it."""
    service_account: ObjectName | None = None
    """Steps run as this service account."""
    workflow_labels: dict[LabelKey, LabelValue] = {}
    """On Argo, each Workflow gets these labels. A controller with an `instanceID` sees only
    Workflows that carry its label."""
    initless_pods: bool = False
    """Set this if Argo's controller has `initlessPod` enabled."""
    experiment: str = Field("sparring", min_length=1, max_length=128)
    """Runs belong to this Kubeflow experiment, which is created if it is missing."""
    provider: Provider = "generic"
    """Sparring finds GPU models and spot nodes by this provider's node labels."""
    image: Image | None = None
    """Steps run in this image, written as `NAME:TAG` or `NAME@sha256:DIGEST`. `submit` needs
    one."""
    pull_secrets: list[ObjectName] = []
    """Images are pulled with the Secrets of these names."""
    env: dict[Variable, Text] = {}
    """Every step gets these environment variables. They are stored, so names that look like
    credentials are refused."""
    secrets: dict[Variable, Secret] = {}
    """Every step gets these variables from Secrets, as in `WANDB_API_KEY: {name: wandb, key: key}`.
    An entry may be `optional`."""
    retry_policy: Literal["Always", "OnFailure", "OnError"] | None = None
    """This says which failures Argo retries. It is refused for Kubeflow up to 2.17, which lacks the
    field."""
    run_timeout_seconds: Annotated[int, Field(gt=0, lt=2**31)] | None = 7 * 24 * 3600
    """A run is ended after this many seconds, even if none of its pods could start."""
    monthly_accelerator_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """A line has a [budget](monitoring.md#accelerator-hours) of this many accelerator hours a
    month. Once it is spent, no new run begins."""
    non_root: bool = False
    """Set this if the images do not run as root, as Pod Security's level `restricted` demands."""
    pack: Literal["auto", "stage", "generation", "run"] = "auto"
    """This says how much of a run shares one pod. With `auto`, a run takes as few pods as the
    placements allow."""
    compilation_cache_mb: NonNegativeInt = 256
    """Each stage keeps up to this many megabytes of JAX's compiled programs in the store. With 0 it
    keeps none."""
    defaults: Placement = Placement.model_construct()
    """This [placement](reference/keys.md#placement) gives each key that a stage's own placement
    leaves out."""
    ingest: Placement = Placement.model_construct()
    """The step that reads data has this [placement](reference/keys.md#placement)."""
    collect: Placement = Placement.model_construct()
    """The steps that gather episodes have this [placement](reference/keys.md#placement)."""
    train: Placement = Placement.model_construct()
    """The step that trains has this [placement](reference/keys.md#placement)."""
    evaluate: Placement = Placement.model_construct()
    """The step that judges the challenger has this [placement](reference/keys.md#placement)."""
    promote: Placement = Placement.model_construct()
    """The step that moves the champion has this [placement](reference/keys.md#placement)."""
    report: Placement = Placement.model_construct()
    """The step that writes the report has this [placement](reference/keys.md#placement)."""
    workers: Workers = Workers.model_construct()
    """This section is for the workers of a train step on many hosts."""

    @model_validator(mode="after")
    def _keeps_cheap_steps_off_accelerators(self) -> Self:
        advice = "set it under cluster.collect, cluster.train or cluster.evaluate"
        for name in ("defaults", "ingest", "promote", "report"):
            placement: Placement = getattr(self, name)
            if placement.accelerator:
                raise SettingError(
                    f"{name}.accelerator", f"cheap steps never hold an accelerator; {advice}"
                )
            for key, marks in (
                ("node_selector", list(placement.node_selector or {})),
                ("tolerations", [toleration.key for toleration in placement.tolerations or []]),
            ):
                if found := ACCELERATOR_KEYS.intersection(marks):
                    raise SettingError(
                        f"{name}.{key}",
                        f"{min(found)} would put cheap steps on accelerator nodes; {advice}",
                    )
        return self

    @model_validator(mode="after")
    def _can_be_scheduled(self) -> Self:
        for name in ("defaults", *STAGES):
            placement: Placement = getattr(self, name)
            if placement.spot and self.provider not in SPOT_LABELS:
                raise SettingError(
                    f"{name}.spot",
                    f"set cluster.provider to one of {', '.join(SPOT_LABELS)}, or name your "
                    "spot nodes with node_selector and tolerations",
                )
            accelerator = placement.accelerator
            if name != "train" and accelerator and accelerator.chips != accelerator.count:
                raise SettingError(
                    f"{name}.accelerator.topology",
                    f"a step of {name} is one pod, but {accelerator.topology} has "
                    f"{accelerator.chips} chips and count is {accelerator.count}; choose a "
                    "slice of one host",
                )
        return self

    @model_validator(mode="after")
    def _has_sound_variables(self) -> Self:
        for name in self.env:
            if name in self.secrets:
                raise SettingError("env", f"{name} is in cluster.secrets too; keep one")
            if _CREDENTIAL.search(name):
                raise SettingError(
                    "env",
                    f"{name} would be readable in every pipeline and manifest; put it in a "
                    f"Secret and set cluster.secrets.{name} to {{name: SECRET, key: KEY}}",
                )
        for key in ("env", "secrets"):
            if IMAGE_VARIABLE in getattr(self, key):
                raise SettingError(key, f"{IMAGE_VARIABLE} is set from the step's image; remove it")
        return self

    def placed_as(self, stage: str) -> str:
        """The key that places a stage's work. Packed generations are placed as training is."""
        packed = self.pack in ("generation", "run")
        return "train" if packed and stage in ("collect", "evaluate", "promote") else stage

    def image_of(self, stage: Stage) -> str | None:
        return getattr(self, self.placed_as(stage)).image or self.defaults.image or self.image

    def placement(self, stage: str) -> Pod:
        """The pod that does a stage's work. On many hosts, `train` gives each worker's."""
        return self._pod(getattr(self, self.placed_as(stage)))

    def step(self, stage: str, hosts: int) -> Pod:
        """The pod of a pipeline step, when training takes `hosts` hosts."""
        if stage != "train" or hosts == 1:
            return self.placement(stage)
        # This step only starts the workers and waits for them.
        pod = self._pod(
            Placement(retries=self.train.retries, timeout_seconds=self.train.timeout_seconds)
        )
        # In the workers' queue it would hold quota that they may need, and both would wait.
        return replace(pod, queue=None) if pod.queue == self.placement(stage).queue else pod

    def _pod(self, own: Placement) -> Pod:
        wanted = own.over(self.defaults)
        selector: dict[str, str] = {}
        tolerations = list(wanted.tolerations or [])
        if wanted.accelerator:
            selector |= wanted.accelerator.node_selector(self.provider)
            tolerations.append(Toleration(key=wanted.accelerator.resource, effect="NoSchedule"))
        if wanted.spot:
            key, value = SPOT_LABELS[self.provider]
            selector[key] = value
            tolerations.append(Toleration(key=key, value=value, effect="NoSchedule"))
        image = wanted.image or self.image or f"sparring:{release()}"
        env = self.env | {IMAGE_VARIABLE: image}
        if wanted.accelerator:
            env[ACCELERATOR_VARIABLE] = f"{wanted.accelerator.kind}:{wanted.accelerator.count}"
        volumes = wanted.volumes or []
        several = wanted.accelerator and wanted.accelerator.count > 1
        return Pod(
            image=image,
            cpu=wanted.cpu,
            memory=wanted.memory,
            accelerator=wanted.accelerator,
            node_selector=selector | (wanted.node_selector or {}),
            tolerations=[toleration.to_kubernetes() for toleration in dict.fromkeys(tolerations)],
            env=env,
            retries=_DEFAULT_RETRIES if wanted.retries is None else wanted.retries,
            timeout_seconds=wanted.timeout_seconds,
            start_timeout_seconds=wanted.start_timeout_seconds or _DEFAULT_START_SECONDS,
            labels=wanted.labels or {},
            annotations=wanted.annotations or {},
            volumes=with_shared_memory(volumes) if several else volumes,
            ephemeral_storage=wanted.ephemeral_storage,
            priority_class=wanted.priority_class,
            queue=wanted.queue,
        )
