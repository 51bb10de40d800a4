"""How large a pipeline may be. Past these sizes, KFP would fail late and obscurely."""

from sparring.errors import InputError
from sparring.loop.parameters import pack
from sparring.recipe.schema import Recipe

MOST_GENERATIONS = 30  # Go with a full placement takes about 16 kB for each.
MOST_LOCAL_GENERATIONS = 200
MOST_RECIPE_BYTES = 48_000  # It travels as one argument, and Linux takes 128 kB in one.
MOST_SPEC_BYTES = 600_000  # Argo's workflows stop at about 700 kB.


def require_within_limits(recipe: Recipe, *, local: bool) -> None:
    most = MOST_LOCAL_GENERATIONS if local else MOST_GENERATIONS
    if recipe.generations > most:
        raise InputError(_too_many(recipe, most))
    if (size := len(pack(recipe))) > MOST_RECIPE_BYTES:
        raise InputError(
            f"The recipe has {size:,} bytes as JSON, and a pipeline carries {MOST_RECIPE_BYTES:,}. "
            "Shorten the description, or name a folder in data.sources instead of its files."
        )


def require_spec_fits(recipe: Recipe, spec: str) -> None:
    if (size := len(spec.encode())) > MOST_SPEC_BYTES:
        raise InputError(
            _too_many(recipe, max(recipe.generations * MOST_SPEC_BYTES // size - 1, 1))
        )


def _too_many(recipe: Recipe, most: int) -> str:
    return (
        f"generations={recipe.generations} is too many for one run, whose steps are all compiled "
        f"into one pipeline. Use at most {most}, and run it again or schedule it "
        "(`sparring schedule create`): every run continues the line."
    )
