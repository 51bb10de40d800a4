"""What a line's policy sees and does, which all its episodes must fit."""

from dataclasses import dataclass

import numpy as np

from sparring.methods.goal.settings import GoalRecipe

Shape = tuple[int, ...]


def is_picture(shape: Shape) -> bool:
    return len(shape) == 3


@dataclass(frozen=True)
class Signature:
    shapes: dict[str, Shape]
    """Of one step's `action`, and of those of `image`, `state`, `achieved`, `goal` and `language`
    that are used. Pictures are uint8, and all else float32 vectors."""
    choices: tuple[int, ...] = ()
    """For discrete actions, the number of options in each entry."""
    amounts: tuple[tuple[float, float], ...] = ()
    """The bounds of the real numbers that follow those entries in a mixed action."""

    def encode(self, actions: np.ndarray) -> np.ndarray:  # [T, ...] -> [T, A]
        """Choices are learnt as one-hot vectors, whose mean is each option's probability."""
        if not self.choices:
            return actions.astype(np.float32)
        entries = actions.reshape(len(actions), -1).T
        chosen, amounts = np.split(entries, [len(self.choices)])
        hot = [e[:, None] == np.arange(n) for e, n in zip(chosen, self.choices, strict=True)]
        return np.concatenate([*hot, amounts.T], axis=1, dtype=np.float32)

    @property
    def seen(self) -> list[str]:
        """The parts of an observation, of which the policy keeps a history."""
        return [name for name in ("image", "state") if name in self.shapes]

    @property
    def task(self) -> str:
        """The input that says what to do."""
        return "language" if "language" in self.shapes else "goal"

    @property
    def achieved(self) -> str:
        """What a step shows of the goals that it has reached."""
        return "achieved" if "achieved" in self.shapes else "image"


def data_signature(recipe: GoalRecipe) -> Signature:
    """For a line without an environment; else see `GoalEnv.signature`."""
    data = recipe.data
    image = (data.image_size, data.image_size, 3)
    shapes: dict[str, Shape] = {"image": image, "action": (data.action_size,)}
    if recipe.model.proprioception:
        shapes["state"] = (data.state_size,)
    if recipe.language:
        return Signature(shapes | {"language": (recipe.language.size,)})
    return Signature(shapes | {"goal": image})
