"""The settings that follow from a dataset's features, where a default of the recipe cannot hold."""

import json
import re
from collections.abc import Sequence
from typing import Any

from sparring.common.errors import InputError
from sparring.data.formats import Feature, Format
from sparring.methods.goal.data_settings import VAL, Data, Features
from sparring.methods.goal.layouts import size_of
from sparring.methods.goal.positions import entries
from sparring.methods.goal.settings import GoalRecipe
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.loading.yaml12 import dump_yaml

Offered = dict[str, Feature]

_HELD_OUT = 0.1
_VALIDATION_SPLITS = ("validation", "valid", "eval", "test")
_NO_CAMERA = re.compile("depth|mask|seg")
_ON_THE_ARM = re.compile("wrist|hand|gripper|finger")
_USUAL = {
    "image": ("image", "rgb", "image_0"),
    "state": ("state", "robot_state"),
    "instruction": ("natural_language_instruction", "instruction", "task"),
    "embedding": ("natural_language_embedding",),
}
_ARM = ("world_vector", "rotation_delta", "open_gripper", "gripper_closedness_action")
"""The parts of an action in the datasets that were laid out for RT-1, with the gripper last."""


def settle(recipe: GoalRecipe, datasets: Sequence[Format]) -> GoalRecipe:
    """Raises one error that lists every choice that is not clear, with its candidates."""
    values, default = recipe.to_json(), Data()
    data, roles = values["data"], _roles(recipe)
    splits = {split for each in datasets for split in each.splits}
    if data["validation"] == VAL and VAL not in splits:
        spare = [name for name in _VALIDATION_SPLITS if not recipe.data.mixture.get(name)]
        data["validation"] = next(filter(splits.__contains__, spare), _HELD_OUT)
    sizes: dict[str, set[int]] = {"action": set(), "state": set()}
    unclear, grippers = [], set()
    for dataset in datasets:
        if not any(recipe.data.entry(dataset.name, split) for split in dataset.splits):
            continue
        offered, names = dataset.features(), recipe.data.features.get(dataset.name, Features())
        for role in roles:
            paths = _listed(given := getattr(names, role))
            inferred = given == getattr(Features(), role) and paths[0] not in offered
            if inferred and (chosen := _choose(role, offered)):
                entry = data["features"].setdefault(dataset.name, {})
                entry[role] = chosen if isinstance(given, list) else chosen[0]
                paths = chosen
            elif inferred and (candidates := _candidates(role, offered)):
                listed = ", ".join(f"{path} ({offered[path]})" for path in candidates)
                unclear.append(f"  data.features.{dataset.name}.{role}: {listed}")
            if role in sizes and set(paths) <= set(offered):
                sizes[role].add(size_of(offered[path] for path in paths))
            if role == "action":
                grippers.add(inferred and paths[-1] == "action/open_gripper")
    if unclear:
        raise InputError("\n".join(["The data leaves a choice. Set each of these keys:", *unclear]))
    for role, found in sizes.items():
        if len(found) == 1 and data[key := f"{role}_size"] == getattr(default, key):
            data[key] = found.pop()
    values["actions"]["gripper"] |= grippers == {True}
    if values == recipe.to_json():
        return recipe
    settled = recipe_from_json(values, ["method=goal"])  # An override forces strict validation.
    assert isinstance(settled, GoalRecipe)
    return settled


def first_recipe(dataset: Format) -> str:
    """YAML with what is clear, and for what is not, the first candidate and a comment."""
    offered, chosen, notes = dataset.features(), dict[str, Any](), ""
    for role in ("image", "action"):
        candidates = _candidates(role, offered)
        if not (paths := _choose(role, offered)):
            notes += f"# Choose the {role} from: {json.dumps(candidates)}\n"
        if paths := paths or candidates[:1]:
            chosen[role] = paths[0] if role == "image" else paths
    data: dict[str, Any] = {"sources": [dataset.folder], "features": {dataset.name: chosen}}
    data |= {"action_size": size_of(offered[path] for path in chosen.get("action", ()))}
    opens = chosen.get("action", [""])[-1] == "action/open_gripper"
    if None in (entry.position for entry in entries(dataset, chosen.get("action", ()))):
        notes += "# For actions.chunk or actions.merge, set actions.positions to true or false.\n"
    return notes + dump_yaml({"method": "goal", "data": data, "actions": {"gripper": opens}})


def _roles(recipe: GoalRecipe) -> list[str]:
    used = {
        "image": True,
        "action": True,
        "state": recipe.model.proprioception or recipe.actions.motion == "state",
        "instruction": recipe.language or recipe.data.labelled_only,
        "embedding": recipe.language and recipe.language.encoder == "stored",
    }
    return [role for role in used if used[role]]


def _choose(role: str, offered: Offered) -> list[str]:
    """Empty if the choice is not clear."""
    candidates = _candidates(role, offered)
    if role == "action":
        if "action" in candidates or len(candidates) == 1:
            return ["action"] if "action" in candidates else candidates
        arm = [path for part in _ARM if (path := f"action/{part}") in candidates]
        return arm if "action/world_vector" in arm else []
    usual = [path for path in candidates if _last(path) in _USUAL[role]]
    fixed = [path for path in candidates if role == "image" and not _ON_THE_ARM.search(path)]
    return next((each for each in (usual, fixed, candidates) if len(each) == 1), [])


def _candidates(role: str, offered: Offered) -> list[str]:
    def fits(path: str, feature: Feature) -> bool:
        numbers = feature.dtype.kind in "biuf" and None not in feature.shape
        seen = path.startswith("observation")
        if role == "image":
            picture = len(feature.shape) == 3 and feature.shape[2] in (3, 4)
            return seen and picture and feature.dtype == "uint8" and not _NO_CAMERA.search(path)
        if role == "action":
            return numbers and path.startswith("action") and "terminat" not in path
        if role == "state":
            return (
                seen and numbers and len(feature.shape) < 3 and not re.search("embed|instr", path)
            )
        return ("embedding" in path) if role == "embedding" else bool(re.search("instr|task", path))

    return [path for path, feature in offered.items() if fits(path, feature)]


def _last(path: str) -> str:
    return re.split("[./]", path)[-1]


def _listed(paths: str | list[str]) -> list[str]:
    return [paths] if isinstance(paths, str) else paths
