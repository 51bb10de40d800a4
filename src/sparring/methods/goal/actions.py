"""From a robot's recorded commands to the actions that are imitated."""

from collections.abc import Iterator

import numpy as np

from sparring.methods.goal.data_settings import Actions

_OPEN, _CLOSED = 0.95, 0.05


def binarise(gripper: np.ndarray) -> np.ndarray:  # [M]
    """A gripper on its way takes the value at which it arrives, or its last if it never does."""
    decided = (gripper > _OPEN) | (gripper < _CLOSED)
    values = np.where(decided, gripper > _OPEN, gripper).astype(np.float32)
    steps = np.where(decided, np.arange(len(gripper)), len(gripper) - 1)
    return values[np.minimum.accumulate(steps[::-1])[::-1]]


def relabel(
    settings: Actions, action: np.ndarray, state: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The frames that are kept, and for each the action that leads to the next; the last has zeros.

    Merging h steps gives h interleaved episodes, so that every step still starts a transition.
    """
    taken = action[:-1]  # RLDS gives the last step's action no meaning.
    width, held = action.shape[1] - settings.gripper, settings.held(action.shape[1])
    gripper = binarise(taken[:, -1]) if settings.gripper else None
    for start in range(min(settings.merge, len(action) - settings.merge)):
        frames = np.arange(start, len(action), settings.merge)
        merged = np.zeros((len(frames), action.shape[1]), np.float32)
        if settings.motion == "state":
            assert state is not None
            change = np.diff(state[frames], axis=0)
            change[:, settings.angles] = (change[:, settings.angles] + np.pi) % (2 * np.pi) - np.pi
            merged[:-1, :width] = change[:, :width]
        else:
            merged[:-1] = np.add.reduceat(taken[: frames[-1]], frames[:-1])
            merged[:-1, held] = taken[frames[1:] - 1][:, held]
        if gripper is not None:
            merged[:-1, -1] = gripper[frames[1:] - 1]
        yield frames, merged
