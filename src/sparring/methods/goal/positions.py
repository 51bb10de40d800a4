"""Whether the entries of a dataset's action are positions or motions, as far as its names show."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparring.common.errors import InputError
from sparring.data.formats import Format
from sparring.methods.goal.data_settings import Features
from sparring.methods.goal.layouts import size_of
from sparring.methods.goal.settings import GoalRecipe

_MOTION = re.compile(
    r"(?<![a-z])(deltas?|d([xyz]|roll|pitch|yaw)|q?vel|velocit(y|ies)|rel|relative|residual"
    r"|displacements?|twist|world_vector|diffs?|differences?|changes?|inc|incr|increments?"
    r"|incremental|dq|d_?(q?pos(itions?)?|joints?|gripper)(?<!_d_pos))(?![a-z])"
)
# These words, and any unknown one after `position`, may make a position something else.
_DOUBTFUL = re.compile(
    r"(?<![a-z])(offsets?|err|errors?|shift|corrections?|rate|speed|dot)(?![a-z])"
    r"|(?<![a-z])q?pos(itions?)?[_ ](?!abs|target|goal|des|cmd|command|action|left|right|rad|deg)"
    r"[a-z]{2}"
)
# A bare `position` or `x` shows nothing: datasets call the steps of a hand so too.
_POSITION = re.compile(
    r"\.pos$|(?<![a-z])(qpos|abs|absolute|open_gripper|(joints?|gripper)[\d_. ]*pos(itions?)?)"
    r"(?![a-z])"
)
_BRIDGE = (False,) * 6 + (True,)
_CLOSEDNESS = "action/gripper_closedness_action"
_RELATIVE_GRIPPERS = (
    *("fractal20220817_data", "kuka", "jaco_play", "berkeley_autolab_ur5"),
    "nyu_door_opening_surprising_effectiveness",
)
_KNOWN: dict[tuple[str, str], tuple[bool | None, ...]] = {
    **{(name, "action"): _BRIDGE for name in ("bridge_dataset", "bridge_orig", "soar_dataset")},
    **{(name, _CLOSEDNESS): (False,) for name in _RELATIVE_GRIPPERS},
    **{(name, _CLOSEDNESS): (True,) for name in ("roboturk", "viola")},
    # TOTO has RT-1's names, but they cannot be trusted: its arm was driven by positions.
    **{("toto", f"action/{part}"): (None,) * 3 for part in ("world_vector", "rotation_delta")},
}
"""Published datasets whose names do not show it. Octo's training code reads their grippers so."""


class Entry(NamedTuple):
    name: str
    position: bool | None
    """None if the dataset does not show it."""


def entries(dataset: Format, paths: Sequence[str]) -> Iterator[Entry]:
    offered = dataset.features()
    for path in paths:
        size, given = size_of([offered[path]]), offered[path].names
        known = _KNOWN.get((dataset.name, path), ())
        for place in range(size):
            name = f"{path}/{given[place]}" if len(given) == size else path
            yield Entry(name, known[place] if len(known) == size else _by_name(name))


def needs_positions(recipe: GoalRecipe) -> bool:
    """A single step is imitated as it was recorded, whatever it means."""
    actions = recipe.actions
    matters = actions.merge > 1 or (actions.chunk > 1 and not recipe.language)
    pushes = recipe.env is not None and recipe.env.name == "tabletop"  # Its actions are motions.
    return matters and actions.motion == "recorded" and actions.positions is None and not pushes


def with_positions(recipe: GoalRecipe, datasets: Sequence[Format]) -> GoalRecipe:
    """The recipe with `actions.positions` as the datasets show it. Raises if they do not."""
    if not needs_positions(recipe):
        return recipe
    data, found = recipe.data, dict[str, list[int]]()
    for dataset in datasets:
        paths = data.features.get(dataset.name, Features()).action
        used = any(data.uses(dataset.name, split) for split in dataset.splits)
        if not used or not dataset.features().keys() >= set(paths):  # Ingest names what is missing.
            continue
        own = list(entries(dataset, paths))
        own = own[: len(own) - recipe.actions.gripper]
        if unclear := dict.fromkeys(entry.name for entry in own if entry.position is None):
            raise _unsettled(f"{dataset.folder} does not show it for {', '.join(unclear)}")
        found[dataset.name] = [place for place, entry in enumerate(own) if entry.position]
    if len(kinds := {tuple(places) for places in found.values()}) > 1:
        listed = ", ".join(f"{places or 'none'} in '{name}'" for name, places in found.items())
        raise _unsettled(
            f"the datasets, which one policy must follow, have different positions: {listed}"
        )
    if not any(kinds):
        return recipe
    actions = recipe.actions.model_copy(update={"positions": list(kinds.pop())})
    return recipe.model_copy(update={"actions": actions})


def _by_name(name: str) -> bool | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _MOTION.search(words):
        return False
    return True if _POSITION.search(words) and not _DOUBTFUL.search(words) else None


def _unsettled(problem: str) -> InputError:
    return InputError(
        "For actions.chunk and actions.merge it matters whether actions are positions or motions, "
        f"and {problem}. Set actions.positions=true if they are absolute positions to go to, "
        "actions.positions=false if they are motions, or list the entries that are positions, as "
        "in actions.positions=[0,1,2]."
    )
