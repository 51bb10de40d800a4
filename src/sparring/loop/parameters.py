"""The recipe of a run, from what the compiled pipeline holds and what its user may change."""

import json
import shlex

from sparring.common.errors import InputError
from sparring.common.version import release
from sparring.recipe.changes import changed_keys
from sparring.recipe.cluster import STAGES
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe

_COMPILED_IN = ("method", "generations", "collect.shards", "collect.lag", "train.hosts")


def pack(recipe: Recipe) -> str:
    """The recipe as a constant of the pipeline.

    KFP would expand `{{$…}}` in it, Kubernetes `$(…)` and `$$`, and kfp.local `python3`; JSON's
    escapes hide all of them.
    """
    fields = recipe.to_json()
    # A Workflow holds some forty copies of this text, half of which would be unset placements.
    for stage in ("defaults", *STAGES):
        placed = fields["cluster"][stage]
        fields["cluster"][stage] = {key: placed[key] for key in placed if placed[key] is not None}
    # The controller imports no method, and so cannot ask which stages this one has.
    # Controllers of earlier releases know a run by `release`, `recipe` and the recipe's `name`.
    packed: dict[str, object] = {"release": release(), "recipe": fields}
    packed |= {"collects": recipe.collects, "ingests": recipe.ingests}
    text = json.dumps(packed, separators=(",", ":"))
    for plain, escaped in (("python3", r"python\u0033"), ("$", r"\u0024"), ("{{", r"\u007b\u007b")):
        text = text.replace(plain, escaped)
    return text


def unpack(packed: str, seed: int, overrides: str) -> Recipe:
    """`overrides` is `dotted.key=value` words, quoted as in a shell."""
    fields = json.loads(packed)
    if fields["release"] != release():
        raise InputError(
            f"This pipeline was compiled by Sparring {fields['release']}, but its image has "
            f"{release()}. Use an image of Sparring {fields['release']}, or compile, submit or "
            f"schedule the recipe again with Sparring {release()}."
        )
    try:
        words = shlex.split(overrides)
    except ValueError as error:
        raise InputError(
            f"The parameter `overrides` is not quoted as in a shell: {error}."
        ) from error
    compiled = recipe_from_json(fields["recipe"])
    if not words and seed == compiled.seed:
        return compiled
    recipe = recipe_from_json(fields["recipe"], [f"seed={int(seed)}", *words])
    changed = changed_keys(compiled.to_json(), recipe.to_json())
    refused = [key for key in changed if key in _COMPILED_IN or key.startswith("cluster.")]
    if recipe.collects != compiled.collects:
        refused += [key for key in changed if key.startswith("collect.")]
    if refused:
        raise InputError(
            f"{', '.join(dict.fromkeys(refused))} would change the pipeline's shape, which is "
            "fixed when it is compiled. Give that override to `sparring submit` instead."
        )
    return recipe


def compiled_recipe(packed: str) -> Recipe:
    return recipe_from_json(json.loads(packed)["recipe"])
