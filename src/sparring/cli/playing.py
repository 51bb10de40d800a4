"""Playing: match, gtp, play."""

import os
import secrets
from pathlib import Path
from typing import Annotated

import typer

from sparring.cli.common import JsonOption, ReferenceArgument, StoreOption, emit, open_store
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.common.user_cache import compilation_cache

commands = typer.Typer()

_IN_PLAY = {"search.kind": "evaluate.search", "search.simulations": "evaluate.simulations"}
_PLAYERS = "A reference, random or greedy. Go also has smart-greedy and 'gtp:COMMAND'."

PlayerOverrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", help="Each changes one key, as in search.simulations=200."
    ),
]


@commands.command()
def match(
    a: Annotated[str, typer.Argument(metavar="A", help=_PLAYERS)],
    b: Annotated[str, typer.Argument(metavar="B", help="The other player, named in the same way.")],
    overrides: PlayerOverrides = None,
    games: Annotated[
        int, typer.Option(min=1, metavar="N", help="The number of games. Colours alternate.")
    ] = 100,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The seed of the openings and the players.")
    ] = 0,
    size: Annotated[
        int | None,
        typer.Option(metavar="N", help="The board's size. Default: the checkpoint's, or 5."),
    ] = None,
    komi: Annotated[
        float | None,
        typer.Option(metavar="POINTS", help="The komi. Default: the first checkpoint's."),
    ] = None,
    sgf: Annotated[
        Path | None, typer.Option("--save", metavar="FILE", help="Save the games.")
    ] = None,
    recipe: Annotated[
        str, typer.Option(metavar="RECIPE", help="Sets the game if no player is a checkpoint.")
    ] = "go-small",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play games between two players, and count A's wins, losses and draws."""
    if sgf and not _is_writable(sgf):
        raise InputError(f"{sgf} cannot be written. Name a file in a folder that exists.")
    keep_compiled_programs()
    from sparring.arena.evidence import collection, tally
    from sparring.tools.match import line_up, play_match

    rules = {"env.size": size, "env.komi": komi}
    changes = [f"{key}={value}" for key, value in rules.items() if value is not None]
    opened = open_store(store)
    game, (first, second) = line_up(opened, [a, b], changes + _for_play(overrides), recipe)
    played = play_match(opened, game, first, second, games, Seed(seed, "match"))
    if sgf:
        sgf.write_text(collection(played), encoding="utf-8", errors="replace")
    counts = tally(second.name, played)
    result = {"a": first.name, "b": second.name, "games": len(played)}
    result |= counts.model_dump(exclude={"opponent"})
    lines = [f"{first.name} against {second.name}"]
    for name, count in {
        "wins": counts.wins,
        "losses": counts.losses,
        "draws": counts.draws,
    }.items():
        lines.append(f"  {name:7}{count:6,}  {count / len(played):6.1%}")
    lines.append(f"  {'games':7}{len(played):6,}  {counts.distinct_games:,} distinct")
    emit(as_json, result, "\n".join(lines))


@commands.command()
def gtp(
    reference: ReferenceArgument,
    overrides: PlayerOverrides = None,
    store: StoreOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="No effect: the output is GTP.")] = False,
) -> None:
    """Be a Go engine: answer the Go Text Protocol on standard input and output."""
    keep_compiled_programs()
    from sparring.tools.match import load_player

    player = load_player(open_store(store), reference, _for_play(overrides))
    with player.code():
        player.method.serve_gtp(player.params, player.name)


@commands.command()
def play(
    reference: ReferenceArgument,
    overrides: PlayerOverrides = None,
    colour: Annotated[
        str | None,
        typer.Option(
            "--colour", "--color", metavar="SIDE", help="Your side: its name, first or second."
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="The seed of the game or episode. Default: a new one."),
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Film the episode, as .gif or .mp4.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play a game against a checkpoint, or watch an agent's episode, in the terminal."""
    if video and not _is_writable(video):
        raise InputError(f"--video {video} cannot be written. Name a file in a folder that exists.")
    keep_compiled_programs()
    from sparring.tools.match import load_player

    player = load_player(open_store(store), reference, _for_play(overrides))
    seed = secrets.randbelow(1 << 31) if seed is None else seed
    options = {key: str(value) for key, value in (("colour", colour), ("video", video)) if value}
    with player.code():
        outcome = player.method.play(player.params, Seed(seed, "play"), options)
    result = {"reference": player.name, "seed": seed, **outcome}
    # The game itself has been shown, so a record of it is only for --json.
    brief = (f"{key} {value}" for key, value in result.items() if "\n" not in str(value))
    emit(as_json, result, ", ".join(brief))


def keep_compiled_programs() -> None:
    """JAX reads these when it is imported."""
    os.environ.update(compilation_cache() | dict(os.environ))


def _for_play(overrides: list[str] | None) -> list[str]:
    """A recipe's `evaluate` keys would silently outrank the `search` keys that people reach for."""
    changed = []
    for override in overrides or []:
        key, equals, value = override.partition("=")
        if override == "search.simulations=0":
            key, value = "search.kind", "lookahead"
        changed.append(_IN_PLAY.get(key, key) + equals + value)
    return changed


def _is_writable(path: Path) -> bool:
    if os.path.exists(path):  # noqa: PTH110 - it never raises
        return not path.is_dir() and os.access(path, os.W_OK)
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)  # noqa: PTH112
