"""Running the DAG: run, compile, bench, abandon."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparring.cli.common import (
    JsonOption,
    LineArgument,
    OverridesArgument,
    ProfileOption,
    RecipeArgument,
    StoreOption,
    console,
    emit,
    open_store,
)
from sparring.cli.status import print_standing
from sparring.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()

SmokeOption = Annotated[
    bool, typer.Option("--smoke", help="One tiny generation, on the separate line NAME-smoke.")
]


@commands.command()
def run(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    smoke: SmokeOption = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the pipeline on this machine, adding generations to the recipe's line."""
    from sparring.backends.local.runner import run_recipe
    from sparring.cli.live import LiveRun
    from sparring.recipe.loading import load_recipe

    recipe = load_recipe(source, overrides or (), smoke=smoke)
    with LiveRun(console(stderr=as_json)) as live:
        result = run_recipe(recipe, store, live)

    def show(console: "Console") -> None:
        print_standing(console, result)
        console.print(f"report: {result['report']}", soft_wrap=True)

    emit(as_json, result, show)


@commands.command("compile")
def compile_recipe(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("pipeline.yaml"),
    smoke: SmokeOption = False,
    profile: ProfileOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the recipe's Kubeflow pipeline."""
    from sparring.recipe.loading import load_recipe
    from sparring.store.store import choose_store

    recipe = load_recipe(source, overrides or (), smoke=smoke, profile=profile)
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise InputError(f"{output} is the recipe itself. Name another file with -o.")

    from sparring.backends.kubeflow.dag import compile_pipeline

    spec = compile_pipeline(recipe, choose_store(store, recipe.store)).encode()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(spec)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another -o.") from error
    emit(as_json, {"file": str(output), "bytes": len(spec)}, lambda c: c.print(f"wrote {output}"))


@commands.command()
def bench(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    seconds: Annotated[float, typer.Option(help="About how long to sample for.")] = 20,
    smoke: Annotated[bool, typer.Option("--smoke", help="Time what `run --smoke` runs.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time the recipe on this machine and estimate a generation's duration. Nothing is kept."""
    from sparring.recipe.loading import load_recipe
    from sparring.reporting.units import duration, number
    from sparring.user_cache import compilation_cache

    recipe = load_recipe(source, overrides or (), smoke=smoke)
    os.environ.update(compilation_cache() | dict(os.environ))

    from sparring.tools.bench import bench

    found = bench(recipe, seconds)

    def show(console: "Console") -> None:
        console.print(f"{recipe.name} on {found['devices']} × {found['device']}")
        notes = {
            "collect": f"{number(found['moves_per_s'])} searched moves a second"
            if "moves_per_s" in found
            else "",
            "train": f"{number(found['updates_per_s'])} updates a second",
            "evaluate": "if the gate runs to its end",
        }
        for stage, took in found["seconds"].items():
            console.print(f"  {stage:9}{duration(took):>6}  {notes[stage]}".rstrip())
        console.print(
            f"a generation: about {duration(found['generation_seconds'])}, "
            f"besides compiling ({duration(found['compile_seconds'])} here)"
        )

    emit(as_json, found, show)


@commands.command()
def abandon(
    line: LineArgument,
    reason: Annotated[str, typer.Option(help="Kept in the generation's row.")] = "given up by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give up a line's unfinished generation, so that the next run plans afresh."""
    from sparring.loop.abandon import abandon_unfinished
    from sparring.store.line import Line

    number = abandon_unfinished(Line(open_store(store), line), reason)
    emit(as_json, {"abandoned": number}, lambda c: c.print(f"abandoned {line}@{number}"))
