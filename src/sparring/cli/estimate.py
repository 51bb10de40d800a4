"""`sparring estimate`."""

import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import (
    JsonOption,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    console,
    emit,
    table,
)
from sparring.reporting.units import duration

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()


@commands.command()
def estimate(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    accelerator: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE",
            help="The card, such as nvidia-h100 or tpu-v6e. Default: each stage's own type.",
        ),
    ] = None,
    chips: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, help="The chips on each host. Default: each stage's own count, or 1."
        ),
    ] = None,
    stages: Annotated[
        list[str] | None,
        typer.Option(
            "--stage", metavar="STAGE", help="Estimate only this stage: collect, train or evaluate."
        ),
    ] = None,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compile each stage for an accelerator that is not here, and estimate its memory and time."""
    # Before JAX is imported, so that it neither takes a real accelerator nor looks for one.
    os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", JAX_ENABLE_COMPILATION_CACHE="0")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA has much to say if memory is short.

    from sparring.recipe.loading import load_recipe

    recipe = load_recipe(source, overrides or (), profile=profile)

    from sparring.tools.estimate.stages import estimate, places

    wanted = places(recipe, accelerator, chips, stages or ())
    with redirect_stdout(sys.stderr):  # Some environments greet.
        found = estimate(recipe, wanted, console(stderr=True).print)
    emit(as_json, found, lambda out: _show(out, found))


def _show(out: "Console", found: dict[str, Any]) -> None:
    header = "stage", "steps", "each on", "GB a chip", "fits", "collectives", "estimated time"
    out.print(table(header, map(_row, found["stages"])))
    for stage in found["stages"]:
        if not stage["fits"]:
            out.print(f"\nThe stage {stage['stage']} does not fit. {stage['advice']}")
        used = max((each["chips"] for each in stage["programs"]), default=stage["chips"])
        if used < stage["chips"]:
            out.print(f"\nThe stage {stage['stage']} would use only {used} of its chips.")
    out.print("\n" + "\n".join(found["basis"]))


def _row(stage: dict[str, Any]) -> tuple[object, ...]:
    if not stage["programs"]:
        took = "it runs no known program"
    elif stage["seconds"] is None:
        took = "unknown"
    else:
        took = duration(stage["seconds"])
    return (
        stage["stage"],
        stage["steps"],
        f"{stage['chips']} × {stage['accelerator']}",
        f"{stage['memory_gb']:.2f} of {stage['usable_gb']:.1f}",
        "yes" if stage["fits"] else "no",
        stage["collectives"],
        took,
    )
