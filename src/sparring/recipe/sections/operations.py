"""Settings for a line that nobody watches: retention, approval, hangs, notifications, trackers."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sparring.recipe.base import SettingError, Settings

Event = Literal["failure", "stall", "promotion", "alarm"]


class Retention(Settings):
    keep_generations: PositiveInt | None = None
    """After a run, only this many of the newest generations keep their bulk data. By default
    nothing is pruned."""


class Promotion(Settings):
    approval: Literal["auto", "manual"] = "auto"
    """With `auto`, a challenger that passes becomes champion at once. With `manual`, it waits for
    `sparring approve`."""
    export: Literal["jax", "onnx"] | None = None
    """Each champion is [exported](serving.md#without-sparring) into the store, in this format."""


class Watchdog(Settings):
    seconds: PositiveFloat | None = 3600
    """A step that shows no progress for this many seconds is ended. With null, no step is ended."""
    retries: NonNegativeInt = 2
    """A local run starts such a step again this many times. On a cluster, the step's own `retries`
    count instead."""


def is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_variable(name: str) -> bool:
    return name.isascii() and name.isidentifier()


class Notify(Settings):
    """A webhook. Without `url` or `url_env` nothing is sent."""

    url: str | None = None
    """Messages are posted to this address. It is stored with the recipe, so use `url_env` for a
    secret address such as Slack's."""
    url_env: str | None = None
    """This environment variable holds the address."""
    headers_env: dict[str, str] = {}
    """This maps each further header to the variable that holds its value, as in
    `{Authorization: HOOK_TOKEN}`."""
    events: list[Event] = ["failure", "stall", "promotion", "alarm"]
    """A message is sent for each of these events."""
    format: Literal["auto", "json", "discord", "teams"] = "auto"
    """Messages take this form. With `auto` the address decides, and Slack reads `json`."""
    timeout_seconds: float = Field(10, gt=0, le=300)
    """An attempt to send a message is given up after this many seconds."""
    retries: int = Field(2, ge=0, le=10)
    """A message is sent again this many times after a time-out, a failed connection, or the status
    408, 429 or 5xx."""

    @model_validator(mode="after")
    def _one_address(self) -> "Notify":
        # The messages quote neither value, since either may be a secret in the wrong place.
        if self.url is not None and self.url_env is not None:
            raise SettingError("url_env", "set notify.url or notify.url_env, not both")
        if self.url is not None and not is_web_url(self.url):
            raise SettingError("url", "this must be an http:// or https:// address")
        if self.url_env is not None and not _is_variable(self.url_env):
            raise SettingError(
                "url_env", "this must be the name of an environment variable, such as WEBHOOK_URL"
            )
        for header, variable in self.headers_env.items():
            if not (re.fullmatch(r"[A-Za-z0-9_-]+", header) and _is_variable(variable)):
                raise SettingError(
                    "headers_env",
                    "give each header the name of an environment variable, not its value, "
                    "such as {Authorization: HOOK_TOKEN}",
                )
        return self


class Wandb(Settings):
    """Weights & Biases. Its key is no setting: it comes from WANDB_API_KEY alone."""

    mode: Literal["disabled", "offline", "online"] = "disabled"
    """Metrics are sent when this is `online`, kept in local files when it is `offline`, and not
    logged when it is `disabled`. `WANDB_MODE` is not read."""
    project: str = Field("sparring", min_length=1, max_length=128)
    """The line's run belongs to this project."""
    entity: str | None = None
    """The project belongs to this team or user. By default the API key decides."""
    id: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """The run has this id, which by default is a hash of the line. If the run is deleted, the line
    goes on as `ID-2`."""
    group: str | None = None
    """The run is listed in this group."""
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]] = []
    """The run gets these tags."""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    """At its end, a step waits this many seconds for wandb to take the remaining rows."""

    @field_validator("project")
    @classmethod
    def _accepted_by_wandb(cls, project: str) -> str:
        if set(project) & set("/\\#?%:"):
            raise ValueError("wandb allows none of / \\ # ? % : in a project's name")
        return project


class Mlflow(Settings):
    uri: str | None = None
    """Metrics go to the tracking server at this address. Credentials come from MLflow's own
    environment variables."""
    experiment: str = Field("sparring", min_length=1)
    """The line's run belongs to this experiment. On Databricks, write a path such as
    `/Shared/sparring`."""
    registered_model: str | None = Field(None, pattern=r"^\w[\w. -]{0,199}$")
    """The model of this name gets a version for each champion, and the alias `champion`. This does
    not work on Databricks."""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    """At its end, a step waits this many seconds for MLflow to take the remaining rows."""

    @model_validator(mode="after")
    def _has_a_server(self) -> "Mlflow":
        if self.uri is None and self.registered_model:
            raise SettingError("registered_model", "this needs mlflow.uri")
        if self.uri is not None and not re.match(
            r"[a-z][a-z0-9+-]*://|databricks(-uc)?$", self.uri
        ):
            raise SettingError("uri", "this must be an address, such as http://mlflow:5000")
        if (self.uri or "").startswith("databricks"):
            self._require_what_databricks_takes()
        if re.match(r"[^/]+//[^/]*:[^/]*@", self.uri or ""):
            raise SettingError(
                "uri",
                "its password would be stored with the recipe. Use the environment variables "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
            )
        return self

    def _require_what_databricks_takes(self) -> None:
        if not re.match(r"databricks($|://)", self.uri or ""):
            raise SettingError(
                "uri", "Unity Catalog is not supported. To log metrics, use databricks"
            )
        if self.registered_model:
            raise SettingError(
                "registered_model",
                "Databricks registers models in Unity Catalog, which is not supported. Remove this "
                "key, and take each champion's files from promotion.export",
            )
        if not self.experiment.startswith("/"):
            raise SettingError(
                "experiment", "on Databricks this must be a path, such as /Shared/sparring"
            )


class TensorBoard(Settings):
    enabled: bool = False
    """Set this to write TensorBoard's event files."""
    folder: str | None = None
    """The files go to this folder or bucket prefix, with a run for each line. By default it is
    `STORE/tensorboard`."""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    """At its end, a step waits this many seconds for the remaining rows to be written."""

    @model_validator(mode="before")
    @classmethod
    def _a_folder_enables(cls, given: Any) -> Any:
        has_folder = isinstance(given, dict) and given.get("folder")
        return {"enabled": True} | given if has_folder else given
