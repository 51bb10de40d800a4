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
    """Files, folders, archives or bucket prefixes, read again by every run."""


class Recipe(Settings):
    """One line of training. Subclasses and the modules they import must not import JAX."""

    implementation: ClassVar[str]
    """`module:Class` of the `sparring.methods.base.Method` that trains this recipe."""
    reader: ClassVar[str | None] = None
    """`module:Class` of the `sparring.data.reader.Reader` for `data.sources`, if they are used."""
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
    if_diverged: ClassVar[str] = "Lower train.learning_rate or set train.clip_norm"

    name: str = Field(pattern=f"^{LINE_NAME}$")
    """Up to 100 letters, digits, `.`, `_` and `-`. A file's name supplies it."""
    description: str = ""
    """For reports and model cards."""
    method: str
    """Decides which further keys exist."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Every random key derives from it."""
    generations: PositiveInt = 1
    """How many one run adds."""
    store: str | None = None
    """A folder, `gs://` or `s3://` prefix. `--store` and `$SPARRING_STORE` win."""
    start_from: str | None = None
    """The checkpoint that becomes a new line's generation 0."""
    code: str | None = None
    """A folder of [your own code](own-code.md), stored with each generation."""
    baseline: str | None = None
    """The [rule in use today](promotion.md#a-baseline), as `module:function`: a new line's first
    champion."""
    cpu_devices: PositiveInt | Literal["auto"] = 1
    """JAX devices without an accelerator; `auto` goes by the cores."""
    # Unchecked defaults: a validator for each would add a third to the time of `sparring status`.
    data: Data = Data.model_construct()
    collect: Collect = Collect.model_construct()
    train: Train = Train.model_construct()
    evaluate: Evaluate = Evaluate.model_construct()
    production: Production | None = None
    """Has the server [explore and log](production.md), and the line learn from that log."""
    retention: Retention = Retention.model_construct()
    promotion: Promotion = Promotion.model_construct()
    watchdog: Watchdog = Watchdog.model_construct()
    notify: Notify = Notify.model_construct()
    wandb: Wandb = Wandb.model_construct()
    mlflow: Mlflow = Mlflow.model_construct()
    tensorboard: TensorBoard = TensorBoard.model_construct()
    trackers: dict[str, dict[str, Any]] = {}
    """Your own trackers, by entry point, each with its settings."""
    cluster: Cluster = Cluster.model_construct()
    sweep: Sweep | None = None
    """Makes this a [sweep](sweeps.md) of many lines."""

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
        """Of a sweep."""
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
        """In which champions are exported into the store, if they are."""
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
        return "data.sources" if source in self.data.sources else "evaluate.data"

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
        """The settings, by dotted key, that a stored checkpoint fits only while they are equal."""
        shape = {"method": self.method, "train.optimizer": self.train.optimiser_shape()}
        for section in (getattr(self, name, None) for name in ("env", "model")):
            shape |= getattr(section, "checkpoint_shape", dict)()
        return shape

    def smoke_overrides(self) -> dict[str, Any]:
        """Values, by dotted key, that shrink one generation to seconds."""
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
            "evaluate.gate.pairs": 4,
            "evaluate.gate.batch": 4,
            "evaluate.pairs": 4,
            "evaluate.past_champions": 0,
        }

    def to_json(self) -> dict[str, Any]:
        """The form that is stored and printed as JSON."""
        return self.model_dump(mode="json")

    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()
