"""The recipe of the method `plasticity`."""

import hashlib
import json
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.envs.cognitive.settings import RadialMazeSettings, TaskSettings
from sparring.methods.onpolicy.settings import EvaluateEpisodes, OnPolicyRecipe
from sparring.networks.settings import Kind, Model
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.sections.rules import GradientRule, StateRule, Transforms
from sparring.recipe.sections.schedules import Schedule
from sparring.recipe.sections.training import Train

INPUT = "input"
AVERAGED = "averaged"
"""The entry of the parameters that holds the state which every episode starts from."""
HEADS = ("actor", "critic")


class Layer(Settings):
    kind: Literal["normalizer", "dense", "memory", "actor", "critic"]
    """The layer is of this kind."""
    name: str | None = Field(None, pattern=r"^[a-z][a-z0-9_]*$")
    """Later layers refer to this one by this name. By default it is the layer's kind."""
    inputs: list[str] = []
    """The layer reads these earlier layers, or `input`, joined in this order. By default it reads
    the last layer that is no head."""
    width: PositiveInt | None = None
    """A dense layer or a memory has this many units. By default it has `model.width`."""

    @property
    def label(self) -> str:
        return self.name or self.kind


class GraphModel(Model):
    kind: Kind = "plastic"
    width: PositiveInt = 200
    readout_width: NonNegativeInt = 0
    policy_gain: PositiveFloat = 1.0
    """The scale of the actor's first weights."""
    graph: list[Layer] = [Layer(kind=kind) for kind in ("normalizer", "memory", "actor", "critic")]
    """The network consists of these [layers](methods/plasticity.md#layers)."""
    feedback: Literal["symmetric", "separate"] = "symmetric"
    """With `symmetric`, the heads' errors go back through their own weights. With `separate`, they
    go through weights that are drawn independently and get the forward weights' gradient."""
    writes: Literal["always", "store"] = "always"
    """A plastic memory changes on every step if this is `always`, and only on the task's store
    steps if it is `store`."""

    def wiring(self) -> list[tuple[Layer, list[str]]]:
        """Each layer with the names of what it reads."""
        wired, last = [], INPUT
        for layer in self.graph:
            wired.append((layer, layer.inputs or [last]))
            last = last if layer.kind in HEADS else layer.label
        return wired

    @model_validator(mode="after")
    def _is_a_network(self) -> Self:
        if self.reset == "never":
            raise SettingError(
                "reset", "here a memory is kept by the rule {name: keep} in train.transforms.state"
            )
        for head in HEADS:
            if (count := sum(layer.kind == head for layer in self.graph)) != 1:
                raise SettingError("graph", f"it has {count} layers of kind {head}. Give it one")
        readable, taken = [INPUT], [INPUT, AVERAGED, "encoder"]
        read = {name for _, inputs in self.wiring() for name in inputs}
        for index, (layer, inputs) in enumerate(self.wiring()):
            if layer.label in taken:
                raise SettingError(f"graph.{index}.name", f"'{layer.label}' is taken. Use another")
            if unknown := [name for name in inputs if name not in readable]:
                raise SettingError(
                    f"graph.{index}.inputs",
                    f"'{unknown[0]}' is no earlier layer. Choose from {', '.join(readable)}",
                )
            if layer.width and layer.kind not in ("dense", "memory"):
                raise SettingError(f"graph.{index}.width", f"a {layer.kind} has none. Remove it")
            taken.append(layer.label)
            if layer.kind not in HEADS:
                readable.append(layer.label)
        if unread := [name for name in readable[1:] if name not in read]:
            raise SettingError("graph", f"no layer reads '{unread[0]}'. Connect or remove it")
        return self

    def checkpoint_shape(self) -> dict[str, Any]:
        graph = [[layer.label, layer.kind, inputs, layer.width] for layer, inputs in self.wiring()]
        return super().checkpoint_shape() | {"model.graph": graph, "model.feedback": self.feedback}


class PlasticityAlgorithm(Settings):
    mode: Literal["online", "episodic"] = "online"
    """The agent learns `online`, with gradients that are found step by step, or from whole episodes
    if this is `episodic`."""
    credit: Literal["auto", "traces", "bptt"] = "auto"
    """Gradients reach earlier steps through `traces`, or by backpropagation through time with
    `bptt`. With `auto`, online learning uses the first and episodic learning the second, though it
    can use either."""
    discount: Share = 0.9
    """A reward is multiplied by this factor, g, for each step that it lies ahead."""
    entropy_weight: NonNegativeFloat | Schedule = 0.1
    """The entropy bonus has this weight, c, which is a number or a
    [schedule](optimisers.md#schedules)."""
    horizon: PositiveInt | None = None
    """A training episode is cut off after this many steps, and bootstraps. The default is the
    length of the task's longest episode."""
    td_lambda: Share = 0.0
    """In episodic learning, the critic's target is the λ-return with this λ. The advantage stays
    δ."""
    replay: PositiveInt | None = None
    """In episodic learning, this many of an update's episodes are drawn to learn from, without
    replacement. By default all are used."""

    @property
    def uses_traces(self) -> bool:
        return self.credit == "traces" or self.mode == "online"

    @model_validator(mode="after")
    def _fits_the_mode(self) -> Self:
        needs = {
            "credit": self.credit == "bptt",
            "td_lambda": self.td_lambda,
            "replay": self.replay,
        }
        for key, is_set in needs.items():
            if is_set and self.mode == "online":
                raise SettingError(
                    key,
                    f"{getattr(self, key)} needs stored episodes. "
                    "Use algorithm.mode=episodic, or leave this key out",
                )
        return self


class PlasticityTrain(Train):
    batch_size: PositiveInt = 32
    """Episodes in one update, over all devices and hosts."""
    learning_rate: PositiveFloat = 0.008
    clip_norm: PositiveFloat | None = 10.0
    transforms: Transforms = Transforms(
        gradients=[
            GradientRule(path=path, name="stop", optional=True)
            for path in ("gamma_*", "gain", "offset")
        ],
        state=[
            StateRule(path=path, name="average", optional=True)
            for path in ("count", "mean", "squares")
        ],
    )


class EvaluateGreedy(EvaluateEpisodes):
    actions: Literal["greedy", "sampled", "both"] = "greedy"


class PlasticityRecipe(OnPolicyRecipe):
    """An update is one episode in each of `train.batch_size` environments."""

    implementation = "sparring.methods.plasticity.method:Plasticity"
    remembers = True

    model: GraphModel = GraphModel()
    algorithm: PlasticityAlgorithm = PlasticityAlgorithm()
    train: PlasticityTrain = PlasticityTrain()
    evaluate: EvaluateGreedy = EvaluateGreedy()

    @property
    def horizon(self) -> int:
        usual = self.env.episode_steps if isinstance(self.env, TaskSettings) else 0
        return self.algorithm.horizon or usual

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        algorithm, model, train = self.algorithm, self.model, self.train
        if self.env.on_host:
            raise SettingError(
                "env.name",
                f"{self.env.name} is stepped on the host, but this method acts inside a compiled "
                "update. Use one written in JAX, or the method 'memory' with model.kind=plastic",
            )
        if not self.horizon:
            raise SettingError(
                "algorithm.horizon",
                f"episodes of {self.env.name} have no known length. Give the most steps to play",
            )
        if algorithm.uses_traces and model.kind == "plastic" and model.plastic.memory == "matrix":
            raise SettingError(
                "model.plastic.memory",
                "a matrix has no traces. Use algorithm.mode=episodic with algorithm.credit=bptt",
            )
        if algorithm.credit == "traces" and model.kind != "plastic":
            raise SettingError("algorithm.credit", f"{model.kind} has no traces. Use auto")
        if algorithm.mode == "online" and train.accumulate > 1:
            raise SettingError(
                "train.accumulate", "online learning stores no episode to take in parts. Use 1"
            )
        drawn = algorithm.replay or train.batch_size
        if drawn > train.batch_size:
            raise SettingError(
                "algorithm.replay",
                f"an update plays only train.batch_size={train.batch_size} episodes. Draw fewer",
            )
        if drawn % train.accumulate:
            raise SettingError(
                "train.accumulate", f"{drawn} episodes do not make {train.accumulate} equal parts"
            )
        return self

    def configuration_sha256(self) -> str:
        """Equal for two recipes with the same task and model, however they train."""
        sections = self.model_dump(mode="json", include={"env", "model"})
        return hashlib.sha256(json.dumps(sections, sort_keys=True).encode()).hexdigest()

    def smoke_overrides(self) -> dict[str, Any]:
        overrides = super().smoke_overrides() | {
            "model.width": min(self.model.width, 16),
            "algorithm.replay": None,
        }
        if isinstance(self.env, RadialMazeSettings):
            overrides["env.trials"] = min(self.env.trials, 4)
        return overrides
