"""The settings that all methods share. A method subclasses `Recipe` to add its own."""

import hashlib
import inspect
import json
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from sparring.common.errors import InputError
from sparring.recipe.base import Paths, SettingError, Settings
from sparring.recipe.changes import changed_keys
from sparring.recipe.cluster import Cluster
from sparring.recipe.code import IN_A_MODULE
from sparring.recipe.sections.collecting import Collect
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.operations import (
    Mlflow,
    Notify,
    Promotion,
    Retention,
    TensorBoard,
    Wandb,
    Watchdog,
)
from sparring.recipe.sections.production import Production
from sparring.recipe.sections.sweep import LONGEST_NAME, Sweep
from sparring.recipe.sections.training import Train

LINE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
PRIVATE = ("store", "cluster", "notify", "wandb", "mlflow", "tensorboard", "trackers")
"""The keys that may hold private addresses, and are left out of what is passed on."""
OPERATIONAL = (*PRIVATE, "retention", "promotion", "watchdog")
"""The keys that have no bearing on what is learnt."""
_WORLD = (
    *("env", "code", "params"),
    *("evaluate.env", "evaluate.params", "evaluate.max_steps", "evaluate.command"),
    "evaluate.data",
)
_HOW_COPIES_RUN = ("env.workers", "env.vectorized")


def in_world(key: str) -> bool:
    """Whether a dotted key, such as `env.options.demand`, bears on where agents are scored."""
    return key not in _HOW_COPIES_RUN and f"{key}.".startswith(tuple(f"{k}." for k in _WORLD))


class Data(Settings):
    sources: Paths = []
    """Every run reads these files, folders, archives or bucket prefixes, and learns from what is
    new in them."""


class Recipe(Settings):
    """The settings of one line of training. A method subclasses this to add its own keys.

    A subclass, and the modules that it imports, must not import JAX. `sparring.load_recipe` gives
    an instance, whose attributes are the recipe's keys.
    """

    implementation: ClassVar[str]
    """`module:Class` of the `Method` that trains this recipe."""
    reader: ClassVar[str | None] = None
    """`module:Class` of the `Reader` for `data.sources`. Without one, the method takes no data."""
    remembers: ClassVar[bool] = False
    """Whether the agent has a memory, to which the trainer applies `train.transforms.state`."""
    runs_in_process: ClassVar[bool] = True
    """Whether the agent runs in Sparring's own processes, in JAX, and `code` is imported there."""
    may_grow: ClassVar[tuple[str, ...]] = ()
    """Keys of `checkpoint_shape` that may rise along a line: see `Method.inherit`."""
    no_baseline: ClassVar[str | None] = "It needs one agent in an `env`, as `ppo` has"
    """Why the method takes no `baseline`, if it takes none."""
    no_production: ClassVar[str | None] = "It needs one agent that takes one action at a time"
    """Why a server cannot explore with this method's agents, if it cannot."""
    needs_simulator: ClassVar[bool] = True
    """Whether it refuses an `env` that gives only spaces."""
    if_diverged: ClassVar[str] = "Lower train.learning_rate, or scale down huge rewards and inputs"
    """The advice that a user gets when training diverges."""

    name: str = Field(pattern=f"^{LINE_NAME}$")
    """The line is stored under this name, of up to 100 letters, digits, `.`, `_` and `-`. By
    default it is the name of the recipe's file."""
    description: str = ""
    """Reports and model cards show this text."""
    method: str
    """This method trains the line, and decides which further keys exist. It is an installed method
    such as `ppo`, or your own `module:Class`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Every random choice in the line follows from this number."""
    generations: PositiveInt = 1
    """One run adds this many generations to the line."""
    store: str | None = None
    """The line is kept in this folder, or under this `gs://` or `s3://` prefix. `--store` and
    `$SPARRING_STORE` take precedence, and the default is `./store`."""
    start_from: str | None = None
    """A new line takes this checkpoint, such as `other-line@champion`, as its generation 0."""
    code: str | None = None
    """This folder holds [your own code](own-code.md), which is stored with each generation."""
    baseline: str | None = None
    """A new line's first champion is this [rule in use today](promotion.md#a-baseline), written as
    `module:function`."""
    cpu_devices: PositiveInt | Literal["auto"] = 1
    """Without an accelerator, JAX splits the processor into this many devices. With `auto` the
    number of cores decides."""
    gpu_deterministic: bool = False
    """Set this to get [the same bits](devices.md#equal-bits-on-a-gpu) from a GPU every time,
    at some cost in speed."""
    # Unchecked defaults: a validator for each would add a third to the time of `sparring status`.
    data: Data = Data.model_construct()
    """This section names the files that the line learns from."""
    collect: Collect = Collect.model_construct()
    """This section says how a generation gathers episodes before it trains."""
    train: Train = Train.model_construct()
    """This section sets the optimiser, and how much each generation trains."""
    evaluate: Evaluate = Evaluate.model_construct()
    """This section says how a challenger is scored, and what it must show to become champion."""
    production: Production | None = None
    """With this section the server [explores and logs](production.md), and the line learns from
    that log."""
    retention: Retention = Retention.model_construct()
    """This section says how much of the line's past is kept."""
    promotion: Promotion = Promotion.model_construct()
    """This section says what happens to a challenger that has passed the gate."""
    watchdog: Watchdog = Watchdog.model_construct()
    """This section ends steps that hang."""
    notify: Notify = Notify.model_construct()
    """This section sends messages to a webhook."""
    wandb: Wandb = Wandb.model_construct()
    """This section sends metrics to Weights & Biases."""
    mlflow: Mlflow = Mlflow.model_construct()
    """This section sends metrics and champions to MLflow."""
    tensorboard: TensorBoard = TensorBoard.model_construct()
    """This section writes metrics for TensorBoard."""
    trackers: dict[str, dict[str, Any]] = {}
    """This maps the entry point of each tracker of your own to that tracker's settings."""
    cluster: Cluster = Cluster.model_construct()
    """This section says where a run goes on a cluster, and what its pods ask for."""
    sweep: Sweep | None = None
    """This section makes the recipe a [sweep](sweeps.md), which trains many lines and compares
    them."""

    @field_validator("env", check_fields=False)
    @classmethod
    def _has_its_simulator(cls, env: Any) -> Any:
        if cls.needs_simulator and not getattr(env, "simulates", True):
            raise SettingError(
                "name",
                f"'{env.name}' has no simulator, and this method must act in one. Name one, as in "
                "`env: {id: CartPole-v1}`, or learn from logs alone with `method: sac`",
            )
        return env

    @model_validator(mode="after")
    def _can_be_swept(self) -> Self:
        if not self.sweep:
            return self
        if len(self.name) > LONGEST_NAME:
            raise SettingError("name", f"a sweep's has at most {LONGEST_NAME} characters")
        if self.train.hosts > 1:
            raise SettingError("train.hosts", "a sweep's trial trains on one host. Set it to 1")
        if self.evaluate.plays_games and not self.evaluate.opponents:
            raise SettingError("evaluate.opponents", "name one, against which a sweep scores all")
        return self

    @property
    def baseline_rule(self) -> str | None:
        """`baseline`, unless a plug-in has a setting of its own under that name."""
        return None if self._redefines_baseline() else self.baseline

    @classmethod
    def _redefines_baseline(cls) -> bool:
        own = cls.__mro__[: cls.__mro__.index(Recipe)]
        return any("baseline" in inspect.get_annotations(each) for each in own)

    @model_validator(mode="after")
    def _can_meet_its_baseline(self) -> Self:
        if self.baseline_rule is None:
            return self
        if self.no_baseline:
            problem = f"the method '{self.method}' cannot play a rule. {self.no_baseline}"
            raise SettingError("baseline", problem)
        if not IN_A_MODULE.fullmatch(self.baseline_rule):
            raise SettingError("baseline", "name a function, as in rules:order_the_mean")
        if self.collects and self.collect.player == "champion":
            raise SettingError("collect.player", "a baseline's episodes cannot be recorded")
        return self

    @model_validator(mode="after")
    def _can_explore(self) -> Self:
        if not self.production:
            return self
        if self.no_production:
            problem = f"the method '{self.method}' cannot explore when it is served"
            raise SettingError("production", f"{problem}. {self.no_production}")
        if self.sweep:
            raise SettingError("production", "a sweep's trials are not served. Remove it")
        if getattr(self.evaluate, "actions", None) == "sampled":
            raise SettingError(
                "evaluate.actions",
                "with `production`, the server explores around the likeliest action, so that is "
                "the one to judge. Set it to greedy",
            )
        return self

    @property
    def rounds(self) -> int:
        """The number of rounds of a sweep, or 0 for any other recipe."""
        return self.sweep.rounds(self.generations) if self.sweep else 0

    @model_validator(mode="after")
    def _has_state_to_transform(self) -> Self:
        if not (self.remembers or all(rule.optional for rule in self.train.transforms.state)):
            raise SettingError(
                "train.transforms.state",
                f"an agent of the method '{self.method}' remembers nothing from one update to "
                "the next. Remove these rules",
            )
        return self

    @property
    def export_format(self) -> str | None:
        """The format in which champions are exported into the store, if they are."""
        return self.promotion.export or ("jax" if self.mlflow.registered_model else None)

    @property
    def collects(self) -> bool:
        """Whether a generation has a collect stage."""
        return False

    @property
    def ingests(self) -> bool:
        """Whether a run starts by making datasets, of its sources or of the decision log."""
        return bool(self.data.sources or (self.production and self.reader))

    @property
    def holds_out_rows(self) -> bool:
        """Whether the gate judges by logged decisions, some of which are then held out."""
        return False

    @property
    def needs_traffic(self) -> bool:
        """Whether it has nothing to train on until it has been served."""
        has_own = self.collects or getattr(self, "acts", False) or self.data.sources
        return bool(self.production and self.runs_in_process and not has_own)

    @property
    def all_sources(self) -> list[str]:
        """Where a run reads data, to train on it or to hold it out."""
        return [*self.data.sources, *self.evaluate.held_out_sources]

    def key_of(self, source: str) -> str:
        """The dotted key that lists this source, for messages."""
        return "data.sources" if source in self.data.sources else "evaluate.data"

    @property
    def replay_lasts(self) -> bool:
        """Whether old steps stay for so long that an edit of the environment must drop them."""
        return False

    @property
    def replay_window(self) -> int:
        """How many of the newest generations' episodes training reads."""
        return 0

    @property
    def simulator_steps(self) -> int | None:
        """The most steps that a run may take in environments on the host, if there is a cap."""
        return None

    def simulator_demand(self) -> list[str]:
        """For `check`: sentences on what a run asks of a simulator. It may open one."""
        return []

    def require_data_is_read(self) -> None:
        """Raises `InputError` if the recipe names data that its method would ignore."""
        if self.data.sources and self.reader is None:
            raise InputError(f"The method '{self.method}' reads no data. Remove data.sources.")

    def try_out(self) -> list[str]:
        """Finds, without JAX, what validation cannot. Raises `InputError`, and returns warnings."""
        return []

    def world_settings(self) -> dict[str, Any]:
        """The settings, by dotted key, that say where an agent is scored rather than what it is."""
        values = changed_keys({key: {} for key in ("evaluate", "env")}, self.to_json())
        on_data = self.runs_in_process and self.reader and not getattr(self, "env", None)
        found = {key: value for key, (_, value) in values.items() if in_world(key)}
        if not self.evaluate.held_out_sources:
            found.pop("evaluate.data", None)
        return found | ({"data.sources": self.data.sources} if on_data else {})

    def continuing(self, earlier: "Recipe") -> Self:
        """This recipe as it goes on from a checkpoint of `earlier`, whose settings it may keep."""
        return self

    def checkpoint_shape(self) -> dict[str, Any]:
        """The settings, by dotted key, that cannot change along a line.

        A subclass adds each key that sets the size of its network to its parent's answer.
        """
        shape = {"method": self.method, "train.optimizer": self.train.optimiser_shape()}
        for section in (getattr(self, name, None) for name in ("env", "model")):
            shape |= getattr(section, "checkpoint_shape", dict)()
        return shape

    def smoke_overrides(self) -> dict[str, Any]:
        """The values, by dotted key, with which `--smoke` shrinks a generation to seconds."""
        return {
            "name": f"{self.name}-smoke",
            "generations": 1,
            "start_from": None,
            "collect.shards": min(self.collect.shards, 2),
            "train.steps": 4,
            "train.log_every": 2,
            "train.accumulate": 1,
            "train.hosts": 1,
            "train.fit_devices": True,
            "train.devices": None,
            "evaluate.gate.pairs": 4,
            "evaluate.gate.batch": 4,
            "evaluate.pairs": 4,
            "evaluate.past_champions": 0,
        }

    def to_json(self) -> dict[str, Any]:
        """The form that is stored and printed as JSON."""
        return self.model_dump(mode="json")

    def sha256(self) -> str:
        """The hash of `to_json()`, which manifests record."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()
