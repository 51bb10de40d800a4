"""The settings of goal-conditioned behaviour cloning. This module does not import JAX."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.envs.settings import Env
from sparring.methods.goal.data_settings import (
    COLLECTED,
    FAILURE,
    SUCCESS,
    Actions,
    Augment,
    Data,
    Goals,
    Language,
)
from sparring.methods.onpolicy.settings import EvaluateEpisodes
from sparring.recipe import schema
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.collecting import CollectEpisodes
from sparring.recipe.sections.judging import EPISODES, HELD_OUT
from sparring.recipe.sections.training import TrainOnReplay

ResNetName = Literal["resnet-18", "resnet-18-deeper", "resnet-18-deepest", "resnet-34", "resnet-50"]
VALIDATION_SCORES = ("validation_error", "validation_loss", "validation_mean_action")
# All else in these sections may change along a line.
_SHAPE_KEYS = {
    "data": ("image_size", "state_size", "action_size"),
    "actions": ("motion", "angles", "gripper", "merge", "chunk", "normalise"),
}


class GoalModel(Settings):
    encoder: ResNetName | Annotated[list[NonNegativeInt], Field(min_length=1)] = "resnet-34"
    """Pictures are read by `resnet-18`, `resnet-18-deeper`, `resnet-18-deepest`, `resnet-34` or
    `resnet-50`. A list such as `[1, 1]` gives the blocks of each stage instead, and `[0]` is the
    stem alone."""
    width: int = Field(64, ge=4, multiple_of=4)
    """The ResNet's first stage has this many channels, and each later stage twice as many as the
    one before."""
    stem: Literal["standard", "patches"] = "standard"
    """The `standard` stem is a 7×7 convolution and a max-pool. `patches` is one layer over 4×4
    patches, which suits a CPU."""
    norm: Literal["group", "layer"] = "group"
    """The ResNet has `group` or `layer` normalisation."""
    activation: Literal["swish", "relu"] = "swish"
    """The network has this activation function."""
    coordinates: bool = True
    """If this is true, each pixel's position is added as two channels."""
    pooling: Literal["mean", "max", "flatten", "spatial-softmax", "learned"] = "mean"
    """This turns the ResNet's last feature maps into one vector."""
    fusion: Literal["early", "late", "late-separate"] = "early"
    """With `early`, the goal's picture is stacked on the observation. With `late` one encoder reads
    them apart, and with `late-separate` each has its own."""
    proprioception: bool = False
    """Set this to let the policy see the robot's state too."""
    history: PositiveInt = 1
    """The policy sees this many observations, the present one included. The first frame stands for
    those before it."""
    freeze_encoder: bool = False
    """Set this to train only the layers after the encoder, as after `start_from`."""
    hidden: list[PositiveInt] = [256, 256, 256]
    """The layers after the encoder have these widths."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Training drops this share of those layers' units."""
    std: Literal["learned", "exp", "softplus"] | PositiveFloat | list[PositiveFloat] = 1.0
    """The normalised action has this standard deviation: one number, a number for each entry, a
    `learned` vector, or a prediction through `exp` or `softplus`."""
    squash: bool = False
    """Set this to pass actions through tanh. It needs a bounded `actions.normalise` and an
    `actions.margin`."""


class GoalCollect(CollectEpisodes):
    temperature: NonNegativeFloat = 1.0
    """The variance of the collecting policy's actions is multiplied by this. With 0 it takes the
    likeliest action."""
    pretrain: bool = True
    """If this is true, a line that has data trains on it for one generation before it collects."""


class GoalEvaluate(EvaluateEpisodes):
    referee = None  # type: ignore[assignment]

    actions: Literal["greedy", "sampled", "both"] = "greedy"
    validation_batches: PositiveInt = 8
    """The validation scores are measured on this many held-out batches, which are not augmented."""


class GoalRecipe(schema.Recipe):
    implementation = "sparring.methods.goal.method:Goal"
    reader = "sparring.methods.goal.reader:RldsReader"

    env: Env | None = None
    """The policy collects and is judged in this [environment](reference/keys.md#environments).
    Without one, held-out data judges it."""
    data: Data = Data()
    actions: Actions = Actions()
    """This section says how recorded actions become targets."""
    goals: Goals = Goals()
    """This section says how a transition gets its goal."""
    augment: Augment | None = Augment()
    """This section changes training's pictures at random. With null they stay as they are."""
    language: Language | None = None
    """With this section, the policy is told what to do instead of being shown a goal."""
    model: GoalModel = GoalModel()
    collect: GoalCollect = GoalCollect()
    train: TrainOnReplay = TrainOnReplay()
    evaluate: GoalEvaluate = GoalEvaluate()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.env:
            self._check_with_environment()
        else:
            self._check_with_data_alone()
        if self.model.squash and (self.actions.normalise in ("normal", "none")):
            raise SettingError(
                "model.squash",
                f"a squashed head cannot reach the targets of actions.normalise="
                f"{self.actions.normalise}. Use tanh, tanh-normal or bounds",
            )
        if self.model.squash and self.actions.margin < 1e-6:
            raise SettingError(
                "actions.margin", "a squashed head never reaches -1 or 1. Use a margin such as 0.01"
            )
        return self

    def _check_with_environment(self) -> None:
        self.evaluate.check_in_recipe(EPISODES, ["success", "return", "length"], self.env)
        if self.language:
            raise SettingError("language", "an environment gives goals, not instructions")
        for key in ("motion", "gripper", "merge"):
            if getattr(self.actions, key) != getattr(Actions(), key):
                raise SettingError(
                    f"actions.{key}", "an environment takes actions as it recorded them. Remove it"
                )
        if self.data.demonstrations and not getattr(self.env, "demonstrates", False):
            raise SettingError("data.demonstrations", "this environment has no demonstrator. Use 0")
        if not self.ingests:
            # A generation with nothing to draw could never be finished, as its plan is frozen.
            for split in (FAILURE, SUCCESS):
                if not self.data.entry(COLLECTED, split):
                    raise SettingError(
                        "data.mixture",
                        f"without data to start from, every episode may end in {split}. "
                        f"Give '{split}' a weight above 0",
                    )

    def _check_with_data_alone(self) -> None:
        self.evaluate.check_in_recipe(HELD_OUT, list(VALIDATION_SCORES))
        if self.collect.episodes or self.data.demonstrations:
            key = "collect.episodes" if self.collect.episodes else "data.demonstrations"
            raise SettingError(key, "there is no environment to act in. Set env, or use 0")
        if self.data.validation is None:
            raise SettingError(
                "data.validation", "without an environment the gate needs it. Name a split or share"
            )
        motion = self.data.action_size - self.actions.gripper
        if self.actions.motion == "state" and motion > self.data.state_size:
            raise SettingError(
                "actions.motion",
                f"{self.data.state_size} values of state cannot give {motion} of motion",
            )
        if any(index >= self.data.state_size for index in self.actions.angles):
            raise SettingError(
                "actions.angles", f"the state's entries are 0 to {self.data.state_size - 1}"
            )

    @property
    def collects(self) -> bool:
        return self.collect.episodes > 0

    @property
    def ingests(self) -> bool:
        # With no episodes from anywhere, it is the reader that says what is missing.
        return bool(self.data.sources or self.data.demonstrations or not self.collects)

    @property
    def replay_window(self) -> int:
        return self.train.window if self.env else 0

    def try_out(self) -> list[str]:
        return self.evaluate.try_out(self.env) if self.env else []

    def checkpoint_shape(self) -> dict[str, Any]:
        values = self.to_json()
        model = values["model"].keys() - {"freeze_encoder", "dropout", "std"}
        sections = _SHAPE_KEYS | {"model": tuple(sorted(model))}
        shape = {f"{name}.{key}": values[name][key] for name in sections for key in sections[name]}
        shape["model.std"] = self.model.std if isinstance(self.model.std, str) else "fixed"
        shape["language"] = values["language"]
        # The statistics of summed steps do not fit positions.
        shape["actions.positions"] = self.actions.merged_positions(self.data.action_size)
        return super().checkpoint_shape() | shape

    def smoke_overrides(self) -> dict[str, Any]:
        return super().smoke_overrides() | {
            "data.demonstrations": min(self.data.demonstrations, 4),
            "data.image_size": min(self.data.image_size, 32),
            "data.shuffle": min(self.data.shuffle, 1000),
            "model.encoder": [1],
            "model.width": 8,
            "collect.episodes": min(self.collect.episodes, 4),
            "collect.pretrain": False,
            "train.batch_size": 8,
            "evaluate.max_steps": min(self.evaluate.max_steps or 100, 100),
            "evaluate.validation_batches": 2,
        }
