"""Moves a schedule to other images, by compiling the recipe that it holds with this release."""

import copy
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sparring.backends.base import Backend, Schedule
from sparring.backends.cron import portable_cron
from sparring.backends.findings import require_fit
from sparring.backends.outline import Outline
from sparring.common.errors import InputError
from sparring.loop.parameters import pack
from sparring.recipe.cluster import STAGES
from sparring.recipe.cluster.names import Image
from sparring.recipe.loading import recipe_from_json
from sparring.store.code_imports import stored_recipe

_FIXED = ("name", "store", "cluster.backend", "cluster.namespace")
"""These keys say which schedule it is, and where."""


@dataclass(frozen=True)
class Move:
    line: str
    outcome: str
    """`replaced`, `unchanged`, `planned` in a dry run, or `failed`."""
    images: dict[str, str]
    """The new image for each old one."""
    cause: str | None = None


def replacements(words: Sequence[str]) -> dict[str, str]:
    """The new image for each old image or repository, from words such as `NEW` and `OLD=NEW`."""
    found: dict[str, str] = {}
    for word in words:
        old, _, new = word.rpartition("=")
        try:
            TypeAdapter(Image).validate_python(new)
        except ValidationError:
            raise InputError(
                f"--image {word} names no image. Give REGISTRY/NAME:TAG, or OLD=REGISTRY/NAME:TAG."
            ) from None
        if found.setdefault(old := old or _repository(new), new) != new:
            raise InputError(f"--image gives two images in place of {old}. Keep one.")
    return found


def move(
    backend: Backend,
    schedule: Schedule,
    new: dict[str, str],
    overrides: Sequence[str],
    *,
    dry_run: bool,
) -> Move:
    """The cron, the store, the stored code and a pause all stay."""
    backend.require_changeable(schedule)
    outline = backend.recipe_of(schedule)
    images = {old: new.get(old) or new.get(_repository(old), "") for old in outline.images}
    # All of a run's images must be of the release that compiles it.
    if left := next((old for old, image in images.items() if not image), None):
        raise InputError(f"No new image is given for {left}. Add --image {_repository(left)}=NEW.")
    fields: dict[str, Any] = copy.deepcopy(outline.whole)
    for placed in (fields["cluster"], *map(fields["cluster"].get, ("defaults", *STAGES))):
        if placed and placed.get("image"):
            placed["image"] = images[placed["image"]]
    before = stored_recipe(schedule.store, fields)
    recipe = recipe_from_json(before.to_json(), overrides)
    for key in _FIXED:
        if attrgetter(key)(recipe) != attrgetter(key)(before):
            raise InputError(f"An upgrade cannot change {key}. Use `sparring schedule create`.")
    if lost := set(images.values()) - set(Outline.of(json.loads(pack(recipe))).images):
        raise InputError(f"A KEY=VALUE would replace {min(lost)}. Give that image with --image.")
    require_fit(recipe, schedule.store)
    compiled, cron = backend.compile(recipe, schedule.store), portable_cron(schedule.cron)
    if dry_run:
        return Move(schedule.line, "planned", images)
    _, outcome = backend.schedule(recipe, schedule.store, compiled, cron, active=schedule.active)
    return Move(schedule.line, outcome, images)


def _repository(image: str) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", image)
