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
    """This feature holds the camera's picture. It is read if the policy sees pictures."""
    state: Paths = ["observation/state"]
    """These features hold the robot's state. They are read if `actions.motion` is `state` or the
    policy sees the state."""
    action: Paths = ["action"]
    """These features, joined in order, hold the action."""
    instruction: str = "language_instruction"
    """This feature holds the instruction. It is read with `language` or `data.labelled_only`."""
    embedding: str = "language_embedding"
    """This feature holds the instruction's embedding. It is read if `language.encoder` is
    `stored`."""
    goal: str = "goal"
    """This feature holds the episode's own goal. It is read if `goals.commanded` is above 0 and the
    dataset has it."""
    achieved_goal: str = "observation/achieved_goal"
    """This feature holds the goal that a step has reached. It is read if the `env` has one."""
    gripper: tuple[float, float] | None = None
    """The action's last entry has these two values, such as `[150, 800]`, when the gripper is
    closed and open. By default they are 0 and 1."""

    @model_validator(mode="after")
    def _gripper_moves(self) -> Self:
        if self.gripper and self.gripper[0] == self.gripper[1]:
            raise SettingError("gripper", "closed and open must differ, as in [150, 800]")
        return self


class Data(schema.Data):
    mixture: dict[str, NonNegativeFloat] = {TRAIN: 0.8, SUCCESS: 0.2, FAILURE: 0.0}
    """Transitions are drawn from each `SPLIT` or `DATASET:SPLIT` in proportion to its weight here,
    and 0 drops a split. `success` and `failure` may be absent, and the others then share their
    weight."""
    validation: Annotated[float, Field(gt=0, lt=1)] | str | None = VAL
    """This `SPLIT` or `DATASET:SPLIT` is held out, or a share of the episodes such as `0.05`. An
    episode keeps its side as data is added. With an `env` this key may be null."""
    features: dict[str, Features] = {}
    """This says [where each dataset keeps its values](methods/goal.md#feature-names), if it is not
    laid out as Bridge V2 and SOAR are."""
    labelled_only: bool = False
    """Set this to skip episodes that have no instruction. Conditioning on language always skips
    them."""
    demonstrations: NonNegativeInt = 0
    """The environment's scripted demonstrator attempts this many episodes for each of the splits
    `train` and `val`. Its failures are dropped."""
    shuffle: PositiveInt = 25_000
    """This many transitions are shuffled together. The splits share them by weight."""
    image_size: int = Field(256, ge=8, le=2048)
    """Pictures are resized to a square of this many pixels a side. An `env` sets its own size."""
    state_size: PositiveInt = 7
    """The state has this many entries, and data with another length is refused. An `env` sets its
    own size."""
    action_size: PositiveInt = 7
    """An action has this many entries, and data with another length is refused. An `env` sets its
    own size."""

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
    """The policy imitates the `recorded` action or, with `state`, the change of state that the
    robot really made."""
    angles: list[NonNegativeInt] = []
    """These entries of the state are angles in radians, whose differences wrap around."""
    gripper: bool = False
    """Set this if the action's last entry is an absolute gripper, with 1 for open. Values from 0.05
    to 0.95 take the next decided one. Its target is drawn from N(±0.5, 0.1²), and the policy
    answers 0 or 1."""
    positions: bool | list[NonNegativeInt] | None = None
    """Recorded actions are [positions to go to](methods/goal.md#positions-and-motions) if this is
    true, and motions if it is false. A list names the entries that are positions. By default the
    dataset's names tell."""
    merge: PositiveInt = 1
    """This many steps become one action. Motions are summed, and positions take the last value."""
    chunk: PositiveInt = 1
    """The policy predicts this many actions at once. Past the goal, motions are zero, and positions
    and the gripper hold. In an `env`, the policy takes the first and looks again."""
    normalise: Literal["normal", "tanh-normal", "bounds", "tanh", "none"] = "normal"
    """Actions and states are scaled to z-scores by `normal`, to a quarter of those by
    `tanh-normal`, from 0 to 1 by `bounds`, from −1 to 1 by `tanh`, and not at all by `none`."""
    margin: float = Field(0.0, ge=0, lt=0.5)
    """Bounded targets stay this far from −1 and 1."""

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
    """A goal is a later frame of the same episode. With `geometric` nearer frames are likelier, and
    with `uniform` all are alike. `last-state` draws a distance up to the episode's length and stops
    at its end. `delta` draws it from `goals.delta`, and drops transitions too near the end."""
    discount: float = Field(0.98, gt=0, lt=1)
    """With the sampler `geometric`, each further step is this many times as likely to be the
    goal."""
    reached: Share = 0.0
    """This share of the transitions have their own next frame as their goal. The sampler `delta`
    ignores it."""
    delta: tuple[NonNegativeInt, PositiveInt] = (0, 20)
    """With the sampler `delta`, the goal is at least the first number of steps ahead, and less than
    the second."""
    commanded: Share = 0.0
    """This share of the transitions keep the goal that their episode was given, except in the split
    `failure`."""

    @model_validator(mode="after")
    def _delta_is_a_range(self) -> Self:
        if self.delta[0] >= self.delta[1]:
            raise SettingError("delta", f"{list(self.delta)} is empty. Put the smaller one first")
        return self


class Augment(Settings):
    """Each number is the most by which an image changes; 0 turns that change off."""

    crop: float = Field(0.2, ge=0, lt=1)
    """Up to this share of a picture's area is cut away, and the rest is stretched to the full
    size."""
    aspect: float = Field(0.1, ge=0, lt=1)
    """The crop's aspect ratio differs from 1 by up to this much."""
    brightness: Share = 0.2
    """The brightness changes by up to this much, either way."""
    contrast: Share = 0.2
    """The contrast changes by up to this much, either way."""
    saturation: Share = 0.2
    """The saturation changes by up to this much, either way."""
    hue: float = Field(0.1, ge=0, le=0.5)
    """The hue changes by up to this much, either way."""
    flip: bool = False
    """Set this to mirror half of the pictures, but not their actions."""
    shared: bool = True
    """If this is true, an observation and its goal change alike."""


class Language(Settings):
    encoder: str = Field("stored", min_length=1)
    """`stored` takes the dataset's embeddings. `words` hashes words and pairs of words, and needs
    no model. Anything else is the name or folder of a Sentence Transformers model, which needs the
    `text` extra and is downloaded if it is a name."""
    size: PositiveInt = 512
    """The embedding has this many entries."""
    conditioning: Literal["film", "gate"] = "film"
    """The instruction scales and shifts the network's features with `film`, and only scales them
    with `gate`."""
