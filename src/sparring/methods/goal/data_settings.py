"""Which episodes are learnt from, and what is made of them. This module does not import JAX."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from sparring.common.errors import InputError
from sparring.recipe import schema
from sparring.recipe.base import SettingError, Settings, Share

TRAIN, VAL, SUCCESS, FAILURE = "train", "val", "success", "failure"
DEMONSTRATIONS, COLLECTED = "demonstrations", "collected"

Paths = Annotated[
    list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
]


class Features(Settings):
    """Where a dataset keeps each value, below `steps`. A list's features are joined in order."""

    image: str = "observation/image_0"
    state: Paths = ["observation/state"]
    action: Paths = ["action"]
    instruction: str = "language_instruction"
    embedding: str = "language_embedding"
    goal: str = "goal"
    achieved_goal: str = "observation/achieved_goal"
    gripper: tuple[float, float] | None = None
    """What the action's last entry reads when closed and when open, if not 0 and 1."""

    @model_validator(mode="after")
    def _gripper_moves(self) -> Self:
        if self.gripper and self.gripper[0] == self.gripper[1]:
            raise SettingError("gripper", "closed and open must differ, as in [150, 800]")
        return self


class Data(schema.Data):
    mixture: dict[str, NonNegativeFloat] = {TRAIN: 0.8, SUCCESS: 0.2, FAILURE: 0.0}
    """The weight of each `SPLIT` or `DATASET:SPLIT`, as a share of the transitions drawn."""
    validation: Annotated[float, Field(gt=0, lt=1)] | str | None = VAL
    """The `SPLIT` or `DATASET:SPLIT` that is held out, or a share of the sources' episodes."""
    features: dict[str, Features] = {}
    """By dataset name, for those that are not laid out as Bridge V2 and SOAR are."""
    labelled_only: bool = False
    """Skips episodes without an instruction. Conditioning on language always does."""
    demonstrations: NonNegativeInt = 0
    """Episodes of the environment's scripted demonstrator, in each of `train` and `val`."""
    shuffle: PositiveInt = 25_000
    """Transitions that are shuffled together, shared among the mixture by weight."""
    image_size: int = Field(256, ge=8, le=2048)
    state_size: PositiveInt = 7
    action_size: PositiveInt = 7
    """The three sizes hold without an environment; one that is given sets its own."""

    @model_validator(mode="after")
    def _something_is_trained_on(self) -> Self:
        if not any(self.mixture.values()):
            raise SettingError("mixture", "every weight is 0. Give one split a weight above 0")
        if isinstance(self.validation, str) and self.mixture.get(self.validation):
            raise SettingError(
                "validation", f"'{self.validation}' is trained on. Hold out a share, such as 0.05"
            )
        return self

    def validates(self, dataset: str, split: str) -> bool:
        return self.validation in (split, f"{dataset}:{split}")

    def uses(self, dataset: str, split: str) -> bool:
        return self.validates(dataset, split) or self.entry(dataset, split) is not None

    def entry(self, dataset: str, split: str) -> str | None:
        """The key of the mixture under which a split is trained on, if it is."""
        key = next((key for key in (f"{dataset}:{split}", split) if key in self.mixture), None)
        return key if key and self.mixture[key] and not self.validates(dataset, split) else None


class Actions(Settings):
    motion: Literal["recorded", "state"] = "recorded"
    """With `state`, the motion to imitate is the change of state that the robot really made."""
    angles: list[NonNegativeInt] = []
    """The entries of the state that are radians, whose differences wrap around."""
    gripper: bool = False
    """The last entry is an absolute gripper, 1 for open, and is learnt as open or closed."""
    positions: bool | list[NonNegativeInt] | None = None
    """Whether recorded actions are positions to go to, or which of their entries are. The others
    are motions. By default the dataset's names tell."""
    merge: PositiveInt = 1
    """Steps that become one action."""
    chunk: PositiveInt = 1
    """Consecutive actions that are predicted at once."""
    normalise: Literal["normal", "tanh-normal", "bounds", "tanh", "none"] = "normal"
    margin: float = Field(0.0, ge=0, lt=0.5)
    """How far bounded targets stay from -1 and 1."""

    @model_validator(mode="after")
    def _one_meaning(self) -> Self:
        if self.positions and self.motion == "state":
            raise SettingError(
                "positions", "with actions.motion=state, actions are changes. Remove one of the two"
            )
        return self

    def require_fit(self, size: int) -> None:
        if isinstance(self.positions, list) and max(self.positions, default=0) >= size:
            raise InputError(
                f"actions.positions={self.positions} does not fit the action. Its entries are 0 "
                f"to {size - 1}."
            )

    def held(self, size: int) -> list[int]:
        """The entries that are held at a goal, and of which a merged step keeps the last."""
        chosen = set(range(size) if self.positions is True else self.positions or ())
        return sorted(chosen | {size - 1} if self.gripper else chosen)

    def merged_positions(self, size: int) -> list[int]:
        """Those that `actions.positions` keeps from being summed."""
        return [n for n in self.held(size) if n < size - self.gripper] if self.merge > 1 else []


class Goals(Settings):
    sampler: Literal["geometric", "uniform", "last-state", "delta"] = "geometric"
    discount: float = Field(0.98, gt=0, lt=1)
    reached: Share = 0.0
    """The share of transitions whose goal is their own next frame."""
    delta: tuple[NonNegativeInt, PositiveInt] = (0, 20)
    """For `delta`: the goal is at least the first, and less than the second, number of steps on."""
    commanded: Share = 0.0
    """The share that keeps the goal which the episode was given, unless it is a failure."""

    @model_validator(mode="after")
    def _delta_is_a_range(self) -> Self:
        if self.delta[0] >= self.delta[1]:
            raise SettingError("delta", f"{list(self.delta)} is empty. Put the smaller one first")
        return self


class Augment(Settings):
    """Each number is the most by which an image changes; 0 turns that change off."""

    crop: float = Field(0.2, ge=0, lt=1)
    """The share of the area that is cut away."""
    aspect: float = Field(0.1, ge=0, lt=1)
    brightness: Share = 0.2
    contrast: Share = 0.2
    saturation: Share = 0.2
    hue: float = Field(0.1, ge=0, le=0.5)
    flip: bool = False
    """Mirrors half of the images, but not their actions."""
    shared: bool = True
    """An observation and its goal change alike."""


class Language(Settings):
    encoder: str = Field("stored", min_length=1)
    """`stored` is the dataset's embedding, `words` hashes the instruction's words, and anything
    else is a model's name or folder for Sentence Transformers."""
    size: PositiveInt = 512
    conditioning: Literal["film", "gate"] = "film"
