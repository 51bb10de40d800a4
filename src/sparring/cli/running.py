"""Running here: run, step, bench, abandon."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sparring.cli.common import (
    JsonOption,
    LineArgument,
    OverridesArgument,
    RecipeArgument,
    SmokeOption,
    StoreOption,
    console,
    emit,
    open_store,
)
from sparring.cli.status import print_standing
from sparring.cli.sweeps import print_sweep, tell_of_trials
from sparring.common.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

commands = typer.Typer()


@commands.command()
def run(
    source: RecipeArgument,
    overrides: OverridesArgument = None,
    smoke: SmokeOption = False,
    backend: Annotated[
        Literal["local", "kfp-local"],
        typer.Option(help="kfp-local executes the compiled Kubeflow pipeline, which is slower."),
    ] = "local",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on this machine, adding generations to the recipe's line."""
    from sparring.backends.local.workspace import workspace

    with workspace() as space:
        from sparring.recipe.loading import load_recipe

        recipe = load_recipe(source, overrides or (), smoke=smoke)
        if recipe.runs_in_process:
            space.processes.preload("jax")

        from sparring.backends.local.runner import run_recipe
        from sparring.cli.live import LiveRun
        from sparring.reporting.view import LineView

        if recipe.sweep:
            result = run_recipe(recipe, store, tell_of_trials, backend, space)
        else:
            with LiveRun(console(stderr=as_json)) as live:
                result = run_recipe(recipe, store, live, backend, space)

    def show(console: "Console") -> None:
        if recipe.sweep:
            print_sweep(console, result)
        else:
            print_standing(console, LineView(**result))
        console.print(f"report: {result['report']}", soft_wrap=True)

    emit(as_json, result, show)


@commands.command("import")
def import_checkpoint(
    source: RecipeArgument,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder, a file, or LINE@7.")],
    overrides: OverridesArgument = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Offer a checkpoint that was trained elsewhere to the line's gate, as a generation."""
    from sparring.backends.local.runner import run_recipe
    from sparring.cli.live import LiveRun
    from sparring.recipe.loading import load_recipe
    from sparring.reporting.view import LineView

    recipe = load_recipe(source, [*(overrides or ()), "generations=1"])
    exists = os.path.exists(path := path.expanduser())  # noqa: PTH110 (it never raises)
    if recipe.sweep:
        raise InputError(f"{source} is a sweep. Name the recipe of the line that is to judge it.")
    if not (exists or re.fullmatch(r"[^/@]+@\w+", str(path))):
        raise InputError(f"There is no folder or file {path}. Check the path.")
    with LiveRun(console(stderr=as_json)) as live:
        result = run_recipe(recipe, store, live, offered=str(path.absolute() if exists else path))
    emit(as_json, result, lambda console: print_standing(console, LineView(**result)))


@commands.command()
def step(
    stage: Annotated[str, typer.Argument(metavar="STAGE", help="The stage to run, such as train.")],
    store: Annotated[str, typer.Option(metavar="URI", help="The line's store.")],
    run_id: Annotated[str, typer.Option(metavar="ID", help="The same for all steps of a run.")],
    offset: Annotated[int, typer.Option(min=0, help="The generation's place in the run.")] = 0,
    shard: Annotated[int, typer.Option(min=0, help="The step's place among its stage's.")] = 0,
    packed: Annotated[
        bool, typer.Option("--packed", help="Also do the steps that share its pod.")
    ] = False,
    recipe: Annotated[
        str | None,
        typer.Option(help="For ingest and report: a file, a name, or as compiled in."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="Use this seed in place of the recipe's.")
    ] = None,
    overrides: Annotated[str, typer.Option(help="KEY=VALUE words, quoted as in a shell.")] = "",
) -> None:
    """Run one step of a run, as an orchestrator does."""
    from sparring.backends import pod
    from sparring.loop.parameters import compiled_recipe, pack
    from sparring.loop.table import stage_named
    from sparring.recipe.loading import load_recipe

    entry = stage_named(stage)
    given: dict[str, Any] = {"store": store, "run_id": run_id, "offset": offset, "shard": shard}
    if recipe is not None:
        given["recipe"] = text = recipe if recipe.startswith("{") else pack(load_recipe(recipe))
        given |= {"seed": compiled_recipe(text).seed if seed is None else seed}
        given |= {"overrides": overrides}
    if packed:
        pod.packed(stage, **{name: given[name] for name in given if name != "shard"})
    elif entry.inputs:
        pod.work(stage, **{name: given[name] for name in entry.parameters})
    elif recipe is None:
        raise InputError(f"The step {stage} needs --recipe.")
    else:
        getattr(pod, stage)(*(given[name] for name in entry.parameters))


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
    from sparring.common.user_cache import compilation_cache
    from sparring.recipe.loading import load_recipe
    from sparring.reporting.units import duration, number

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
    reason: Annotated[
        str, typer.Option(help="Why it is given up, for the generation's row.")
    ] = "given up by hand",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give up a line's unfinished generation, so that the next run plans afresh."""
    from sparring.loop.stages.abandon import abandon_unfinished
    from sparring.store.line import Line

    number = abandon_unfinished(Line(open_store(store), line), reason)
    emit(as_json, {"abandoned": number}, lambda c: c.print(f"abandoned {line}@{number}"))
