"""Running the DAG: run, compile, abandon."""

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
    from sparring.cli.live import LiveRun
    from sparring.pipelines.local import run_recipe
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

    from sparring.pipelines.dag import compile_pipeline

    spec = compile_pipeline(recipe, choose_store(store, recipe.store)).encode()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(spec)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another -o.") from error
    emit(as_json, {"file": str(output), "bytes": len(spec)}, lambda c: c.print(f"wrote {output}"))


@commands.command()
def abandon(
    line: LineArgument,
    reason: Annotated[str, typer.Option(help="Kept in the generation's row.")] = "given up by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give up a line's unfinished generation, so that the next run plans afresh."""
    from sparring.stages.abandon import abandon_unfinished
    from sparring.store.line import Line

    number = abandon_unfinished(Line(open_store(store), line), reason)
    emit(as_json, {"abandoned": number}, lambda c: c.print(f"abandoned {line}@{number}"))
