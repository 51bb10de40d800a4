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
    """The camera image, which is read if the policy sees pictures."""
    state: Paths = ["observation/state"]
    """The robot's state, which is read if `actions.motion` is `state` or the policy sees the
    state."""
    action: Paths = ["action"]
    """The action, which is always read."""
    instruction: str = "language_instruction"
    """The instruction, which is read with `language` or `data.labelled_only`."""
    embedding: str = "language_embedding"
    """The instruction's embedding, which is read if `language.encoder` is `stored`."""
    goal: str = "goal"
    """The episode's own goal, which is read if `goals.commanded` is above 0 and the dataset has
    it."""
    achieved_goal: str = "observation/achieved_goal"
    """The goal that a step has reached, which is read if the `env` has one."""
    gripper: tuple[float, float] | None = None
    """What the action's last entry reads when closed and when open, such as `[150, 800]`, if not 0
    and 1."""

    @model_validator(mode="after")
    def _gripper_moves(self) -> Self:
        if self.gripper and self.gripper[0] == self.gripper[1]:
            raise SettingError("gripper", "closed and open must differ, as in [150, 800]")
        return self


class Data(schema.Data):
    mixture: dict[str, NonNegativeFloat] = {TRAIN: 0.8, SUCCESS: 0.2, FAILURE: 0.0}
    """The share of transitions drawn from each `SPLIT` or `DATASET:SPLIT`. Weights are normalised,
    and 0 drops a split. `success` and `failure` may be absent, and the others then share their
    weight."""
    validation: Annotated[float, Field(gt=0, lt=1)] | str | None = VAL
    """The `SPLIT` or `DATASET:SPLIT` that is held out, or a share of the episodes such as `0.05`.
    An episode keeps its side as data is added. With an `env` it may be null."""
    features: dict[str, Features] = {}
    """[Where each dataset keeps its values](methods/goal.md#feature-names), if not as Bridge V2 and
    SOAR do."""
    labelled_only: bool = False
    """Skips episodes without an instruction. Conditioning on language always does."""
    demonstrations: NonNegativeInt = 0
    """Attempts of the environment's scripted demonstrator, for each of the splits `train` and
    `val`. Failures are dropped."""
    shuffle: PositiveInt = 25_000
    """Transitions that are shuffled together, shared among the mixture by weight."""
    image_size: int = Field(256, ge=8, le=2048)
    """The side of the square to which pictures are resized. An `env` sets its own, as it does for
    the next two keys."""
    state_size: PositiveInt = 7
    """The length of the state. Data with another is refused."""
    action_size: PositiveInt = 7
    """The length of an action. Data with another is refused."""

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
    """The last entry is an absolute gripper, with 1 for open. Values from 0.05 to 0.95 take the
    next decided one. Its target is drawn from N(±0.5, 0.1²), and the policy answers 0 or 1."""
    positions: bool | list[NonNegativeInt] | None = None
    """`true` if recorded actions are [positions to go to](methods/goal.md#positions-and-motions),
    `false` if they are motions, or a list of the entries that are positions. By default the
    dataset's names tell."""
    merge: PositiveInt = 1
    """Steps that become one action. Motions are summed, and positions take the last value."""
    chunk: PositiveInt = 1
    """Actions that are predicted at once. Past the goal, motions are zero, and positions and the
    gripper hold. In an `env`, the policy takes the first and looks again."""
    normalise: Literal["normal", "tanh-normal", "bounds", "tanh", "none"] = "normal"
    """How actions and the state are scaled: `normal` (z-scores), `tanh-normal` (z/4), `bounds` (0
    to 1), `tanh` (−1 to 1) or `none`."""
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
    """`geometric` prefers near frames, and `uniform` treats all later ones alike. `last-state`
    draws a distance up to the episode's length and stops at its end. `delta` draws it from
    `goals.delta`, and drops transitions too near the end."""
    discount: float = Field(0.98, gt=0, lt=1)
    """For `geometric`, each further step is this many times as likely."""
    reached: Share = 0.0
    """The share of transitions whose goal is their own next frame. `delta` ignores it."""
    delta: tuple[NonNegativeInt, PositiveInt] = (0, 20)
    """For `delta`, the goal lies at least the first number of steps ahead, and less than the
    second."""
    commanded: Share = 0.0
    """The share of transitions that keep the goal which their episode was given, except in the
    split `failure`."""

    @model_validator(mode="after")
    def _delta_is_a_range(self) -> Self:
        if self.delta[0] >= self.delta[1]:
            raise SettingError("delta", f"{list(self.delta)} is empty. Put the smaller one first")
        return self


class Augment(Settings):
    """Each number is the most by which an image changes; 0 turns that change off."""

    crop: float = Field(0.2, ge=0, lt=1)
    """The largest share of the area that is cut away. The rest is stretched to the full size."""
    aspect: float = Field(0.1, ge=0, lt=1)
    """The most by which the crop's aspect differs from 1."""
    brightness: Share = 0.2
    """The largest change of brightness, either way."""
    contrast: Share = 0.2
    """The largest change of contrast."""
    saturation: Share = 0.2
    """The largest change of saturation."""
    hue: float = Field(0.1, ge=0, le=0.5)
    """The largest change of hue."""
    flip: bool = False
    """Mirrors half of the images, but not their actions."""
    shared: bool = True
    """An observation and its goal change alike."""


class Language(Settings):
    encoder: str = Field("stored", min_length=1)
    """`stored` takes the dataset's embeddings. `words` hashes words and pairs of words, and needs
    no model. Anything else is the name or folder of a Sentence Transformers model, which needs the
    `text` extra and is downloaded if it is a name."""
    size: PositiveInt = 512
    """The embedding's length."""
    conditioning: Literal["film", "gate"] = "film"
    """The embedding scales and shifts the encoder's features (`film`), or only multiplies them
    (`gate`)."""
