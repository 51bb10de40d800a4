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
    """How many of the newest generations keep their bulk data after a run. None prunes nothing."""


class Promotion(Settings):
    approval: Literal["auto", "manual"] = "auto"
    """With `manual`, a challenger that passes waits for `sparring approve`."""
    export: Literal["jax", "onnx"] | None = None
    """Each champion is [exported](serving.md#without-sparring) into the store, in this format."""


class Watchdog(Settings):
    seconds: PositiveFloat | None = 3600
    """A step that shows no progress for this long is ended. None lets it be."""
    retries: NonNegativeInt = 2
    """Of such a step in a local run. On a cluster, its own `retries` count."""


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
    """The address. It is stored with the recipe, so use `url_env` for a secret one, as Slack's."""
    url_env: str | None = None
    """The environment variable that holds the address."""
    headers_env: dict[str, str] = {}
    """Headers, each with the variable that holds its value: `{Authorization: HOOK_TOKEN}`."""
    events: list[Event] = ["failure", "stall", "promotion", "alarm"]
    """The events that are sent."""
    format: Literal["auto", "json", "discord", "teams"] = "auto"
    """The form of a message. With `auto` the address decides; Slack reads `json`."""
    timeout_seconds: float = Field(10, gt=0, le=300)
    """For each attempt."""
    retries: int = Field(2, ge=0, le=10)
    """After a time-out, a failed connection, or the status 408, 429 or 5xx."""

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
    """`WANDB_MODE` is not read."""
    project: str = Field("sparring", min_length=1, max_length=128)
    entity: str | None = None
    """The team or user; by default the key's."""
    id: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """The run's id, by default a hash of the line. After a run is deleted, `ID-2` follows."""
    group: str | None = None
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]] = []
    timeout_seconds: float = Field(60, gt=0, le=3600)
    """How long a step waits at its end for rows that wandb has not yet taken."""

    @field_validator("project")
    @classmethod
    def _accepted_by_wandb(cls, project: str) -> str:
        if set(project) & set("/\\#?%:"):
            raise ValueError("wandb allows none of / \\ # ? % : in a project's name")
        return project


class Mlflow(Settings):
    uri: str | None = None
    """The tracking server. Credentials come from MLflow's own environment variables."""
    experiment: str = Field("sparring", min_length=1)
    """On Databricks, a path such as `/Shared/sparring`."""
    registered_model: str | None = Field(None, pattern=r"^\w[\w. -]{0,199}$")
    """Gets a version for each champion, and the alias `champion`. Not on Databricks."""
    timeout_seconds: float = Field(60, gt=0, le=3600)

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
    folder: str | None = None
    """A folder or bucket prefix, with a run for each line. By default `STORE/tensorboard`."""
    timeout_seconds: float = Field(60, gt=0, le=3600)

    @model_validator(mode="before")
    @classmethod
    def _a_folder_enables(cls, given: Any) -> Any:
        has_folder = isinstance(given, dict) and given.get("folder")
        return {"enabled": True} | given if has_folder else given
