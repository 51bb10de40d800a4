import json
import re
from typing import Annotated

import pytest
from pydantic import Field

from sparring.common.errors import InputError
from sparring.recipe import limits
from sparring.recipe.base import Settings
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.nodes import Node, Origin
from sparring.recipe.loading.validation import validate
from sparring.recipe.plugins import installed
from sparring.recipe.sections.optax_chain import TRANSFORMS, Transform


def whole_numbers(field, key, above=()):
    """The dotted key of each that has no bound of its own."""
    if int in field.options and not field.allows(float):
        yield key
    if field.allows(list, tuple):
        yield from whole_numbers(field.child(0), key, above)
    if field.allows(dict):
        yield from whole_numbers(field.child("any"), f"{key}.any", above)
    for section in set(field.sections) - set(above):
        for name, info in section.model_fields.items():
            child = FieldType.of(info.annotation)
            if child.sections or not limits.declares_limit(info):
                yield from whole_numbers(child, f"{key}.{name}".lstrip("."), (*above, section))


def test_every_built_in_count_has_a_stated_limit():
    sections = [
        (entry.load(), key)
        for group, key in (("sparring.methods", ""), ("sparring.envs", "env"))
        for entry in installed(group)
        if entry.value.startswith("sparring.")
    ] + [(Transform.variant(name), "train.optimizer") for name in TRANSFORMS]
    keys = {key for section, top in sections for key in whole_numbers(FieldType.of(section), top)}
    assert {"model.hidden", "train.groups.decay.steps", "env.time_limit"} < keys
    counts = {key for key in keys if not limits.fits(key, limits.NO_COUNTS)}
    assert {key for key in counts if not limits.stated_limit(key)} == set()


@pytest.mark.parametrize(
    ("recipe", "overrides", "cause"),
    [
        ("go-small", "collect.episodes=1e12", "collect.episodes must be at most 10,000,000, not"),
        ("go-small", "evaluate.gate.pairs=1e9", "at most 1,048,576, not 1,000,000,000."),
        ("go-small", "generations=1e300", "at most 10,000, not a number of over 18 digits. Run"),
        ("go-small", "cpu_devices=5000", "at most 1,024"),
        ("go-small", "cluster.train.retries=1000", "at most 100"),
        ("go-small", "sweep.settings={train.steps:[1,1e9]}", "train.steps must be at most"),
        ("memory-cartpole", "algorithm.chunk=1e15", "at most 1,048,576"),
        ("memory-cartpole", "evaluate.env.time_limit=1e12", "evaluate.env.time_limit must"),
        ("goal-tabletop", "model.hidden=[40000,40000]", "add up to at most 65,536, not 80,000"),
        (
            "memory-cartpole",
            "train.batch_size=65536 algorithm.rollout=524288",
            "algorithm.rollout must be at most 1,000,000,000, not 65,536 × 524,288",
        ),
    ],
)
def test_an_absurd_count_is_refused(recipe, overrides, cause):
    words = [word.replace(":", ": ") for word in overrides.split()]
    with pytest.raises(InputError, match=re.escape(cause)):
        load_recipe(recipe, words)


def test_a_plug_ins_counts_are_limited_unless_it_sets_their_bounds():
    class Own(Settings):
        units: list[int] = []
        frames: Annotated[int, Field(le=10**12)] | None = None
        layout_seed: int = 0
        scale: float = 1

    def check(**values):
        return validate(Own, Node.of(values, Origin("own.yaml")), "own.yaml")

    assert check(units=[10**9], frames=10**12, layout_seed=2**60, scale=10**15).frames == 10**12
    with pytest.raises(InputError, match=r"own.yaml: units\[1\] must be at most 1,000,000,000"):
        check(units=[1, 10**9 + 1])
    with pytest.raises(InputError, match="frames must be less than or equal to"):
        check(frames=10**13)


def test_a_stored_recipe_opens_whole_but_its_overrides_are_limited():
    stored = json.loads(json.dumps(load_recipe("memory-cartpole").to_json()))
    stored["train"] |= {"steps": 10**12}
    stored["evaluate"]["gate"]["pairs"] = 10**9
    assert recipe_from_json(stored).to_json() == stored
    assert recipe_from_json(stored, ["seed=1"]).train.steps == 10**12
    for override in ("generations=1e9", "train.batch_size=64"):
        with pytest.raises(InputError, match="must be at most"):
            recipe_from_json(stored, [override])
