"""From the features of one dataset, under whatever names, to a line's episodes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sparring.common.errors import InputError
from sparring.data.formats import Episode, Feature, Format
from sparring.methods.goal import pictures
from sparring.methods.goal.actions import relabel
from sparring.methods.goal.data_settings import FAILURE, Features
from sparring.methods.goal.language import embed
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Shape, Signature, is_picture
from sparring.reporting.events import warn


class UnusableError(Exception):
    """An episode that is skipped. The message is the reason."""


class Mapped:
    """A dataset whose features have been checked against the recipe."""

    def __init__(self, dataset: Format, recipe: GoalRecipe, signature: Signature) -> None:
        self.dataset, self._recipe, self._signature = dataset, recipe, signature
        self.name, self._offered = dataset.name, dataset.features()
        self.readings: np.ndarray | None = None
        """The gripper in the newest record, before it is read as open or closed."""
        names, shapes = recipe.data.features.get(self.name, Features()), signature.shapes
        self.gripper = names.gripper if recipe.actions.gripper else None
        """The readings that become 0 and 1."""
        if names.gripper and not self.gripper:
            warn(f"data.features.{self.name}.gripper has no effect without actions.gripper.")
        stored = recipe.language and recipe.language.encoder == "stored"
        entries = len(signature.choices) + len(signature.amounts)
        needed: dict[str, Shape | None] = {
            "action": (entries,) if entries else shapes["action"],
            "image": shapes.get("image"),
            "state": shapes.get("state"),
            "achieved_goal": shapes.get("achieved"),
            "embedding": shapes["language"] if stored else None,
            "instruction": () if recipe.language or recipe.data.labelled_only else None,
            "goal": shapes.get("goal")
            if recipe.goals.commanded and names.goal in self._offered
            else None,
        }
        if recipe.goals.commanded and names.goal not in (*self._offered, Features().goal):
            warn(f"data.features.{self.name}.goal has no effect: there is no '{names.goal}'.")
        if recipe.actions.motion == "state":
            needed["state"] = (recipe.data.state_size,)
        self._shapes = {role: shape for role, shape in needed.items() if shape is not None}
        given = {role: getattr(names, role) for role in self._shapes}
        self.roles = {role: [p] if isinstance(p, str) else p for role, p in given.items()}
        for role in self.roles:
            self._check(role)
        recipe.actions.require_fit(*shapes["action"])

    def episodes(self, columns: Episode, split: str) -> Iterator[Episode]:
        """What one record turns into: several episodes if steps are merged."""
        recipe, length = self._recipe, len(next(iter(columns.values())))
        if length <= recipe.actions.merge:
            raise UnusableError(f"its {length} step(s) hold no transition")
        if "instruction" in self.roles:
            texts = [_text(text) for text in columns[self.roles["instruction"][0]]]
            if not (first := next(filter(None, texts), None)):
                raise UnusableError("it has no instruction")
        found = {role: self._values(role, columns) for role in self.roles if role != "instruction"}
        found["achieved"] = found.pop("achieved_goal", None)
        found["language"] = found.pop("embedding", None)
        if recipe.language and found["language"] is None:
            found["language"] = np.stack([embed(recipe.language, text or first) for text in texts])
        if split == FAILURE:  # A failure shows no way to the goal that it was given.
            found["goal"] = None
        if recipe.actions.gripper:
            self.readings = found["action"][:-1, -1]
        kept = {n: found[n] for n in self._signature.shapes if found.get(n) is not None}
        for frames, action in relabel(recipe.actions, found["action"], found.get("state")):
            yield {n: [kept[n][frame] for frame in frames] for n in kept} | {"action": action}

    def _values(self, role: str, columns: Episode) -> Any:
        shape, parts = self._shapes[role], [columns[path] for path in self.roles[role]]
        if is_picture(shape):
            try:
                return [pictures.fit(frame, shape) for frame in parts[0]]
            except (OSError, ValueError, TypeError) as error:
                raise UnusableError(f"a frame of its {role} is no picture") from error
        values = np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype="f4")
        if not np.isfinite(values[:-1] if role == "action" else values).all():
            raise UnusableError(f"its {role} is not finite")
        if role == "action" and self.gripper:
            closed, opened = self.gripper
            values[:, -1] = (values[:, -1] - closed) / (opened - closed)
        if role == "action" and (choices := self._signature.choices):
            values = self._signature.encode(values)
            if (values[:-1, : sum(choices)].sum(axis=1) < len(choices)).any():
                raise UnusableError("an action is not one of the environment's choices")
        return values

    def _check(self, role: str) -> None:
        paths, shape = self.roles[role], self._shapes[role]
        where, key = self.dataset.folder, f"data.features.{self.name}.{role}"
        for path in paths:
            if path not in self._offered:
                other = " or choose another language.encoder" if role == "embedding" else ""
                raise InputError(
                    f"{where} has no feature '{path}' in its steps. It has: "
                    f"{', '.join(self._offered)}. Name the right one in {key}{other}."
                )
        infos = [self._offered[path] for path in paths]
        kinds = {info.dtype.kind for info in infos}
        if role == "instruction":
            # Some datasets spell their text as bytes or code points, padded with zeros.
            kind, fits = "text", len(infos[0].shape) == (0 if kinds <= set("OSU") else 1)
            fits &= kinds <= set("OSUiu")
        elif is_picture(shape):
            kind, fits = "uint8 picture", len(infos[0].shape) == 3 and infos[0].dtype == np.uint8
        else:
            kind = "fixed number of numbers"
            fits = kinds <= set("biuf") and all(None not in info.shape for info in infos)
        if not fits:
            raise InputError(f"In {where}, {' + '.join(paths)} is no {kind}. Change {key}.")
        if len(shape) == 1 and (size := size_of(infos)) != shape[0]:
            setting = "language.size" if role == "embedding" else f"data.{role}_size"
            raise InputError(
                f"The {role} of '{self.name}' ({where}) has {size} values, but that of "
                f"{'the environment' if self._recipe.env else setting} has {shape[0]}. "
                f"All data needs one size: choose the features in {key}, or change the size."
            )


def size_of(features: Iterable[Feature]) -> int:
    return sum(math.prod(length or 0 for length in each.shape) for each in features)


def _text(value: bytes | np.ndarray) -> str:
    if isinstance(value, np.ndarray):
        fits_bytes = ((value >= 0) & (value < 256)).all()
        value = (
            value.astype(np.uint8).tobytes() if fits_bytes else "".join(map(chr, value)).encode()
        )
    return value.decode(errors="replace").strip("\0 \t\r\n")
