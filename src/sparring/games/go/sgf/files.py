"""The games in files and archives, and what `sparring inspect` says of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from sparring.data.archives import ArchiveError, may_hold, unpack
from sparring.data.lfs import POINTER, is_pointer
from sparring.data.reader import nothing_usable
from sparring.data.sources import SourceFile, list_source
from sparring.games.go.sgf.games import SgfGame, UnusableError, replay
from sparring.games.go.sgf.grammar import GameTree, decode, scan
from sparring.games.record import BLACK, WHITE

LOOKS_FOR = ".sgf file, nor an archive of any"
_SUFFIXES = (".sgf", ".sgfs", ".mgt")
# What reading a file may cost, in the units of `GameTree.cost`, by its size as it is stored.
_FREE_COST, _COST_PER_BYTE, _GAME_COST = 2_000_000, 20, 100
_RESULTS = {BLACK: "black", WHITE: "white", 0: "draw", None: "unknown"}


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


def wants(name: str) -> bool:
    return may_hold(name, _SUFFIXES)


def read_games(file: SourceFile, size: int | None = None) -> Iterator[SgfGame | Skipped]:
    """Each game of a file or archive, or why it cannot be used (on a board of `size`, if given)."""
    allowance = budget = _FREE_COST + _COST_PER_BYTE * file.size
    try:
        for name, data in unpack(file, _SUFFIXES):
            for label, tree in _trees_in(data):
                if (allowance := allowance - _GAME_COST - tree.cost) < 0:
                    raise ArchiveError(
                        f"{label}from here on, {name} is not read: the file holds far more nodes "
                        "or games than real ones of its size. Unpack or split it"
                    )
                try:
                    yield _usable(tree, size)
                except UnusableError as error:
                    yield Skipped(name, f"{label}{error}")
        if allowance == budget:
            raise ArchiveError("the archive holds no .sgf file")
    except ArchiveError as error:
        yield Skipped(file.name, str(error))


def _trees_in(data: bytes) -> Iterator[tuple[str, GameTree]]:
    """Each with a label that tells it from the file's other games, if there are any."""
    if is_pointer(data):
        yield "", GameTree(problem=f"it is {POINTER}")
        return
    trees = scan(decode(data))
    nothing = GameTree(problem="it holds no SGF game" if data.strip() else "it is empty")
    first = list(islice(trees, 2)) or [nothing]
    for number, tree in enumerate(chain(first, trees), 1):
        yield f"game {number}: " if len(first) > 1 else "", tree


def _usable(tree: GameTree, size: int | None) -> SgfGame:
    game = replay(tree)
    if size not in (None, game.size):
        raise UnusableError(f"its board is {game.size}×{game.size}, and env.size is {size}")
    if not game.moves:
        raise UnusableError("it has no moves")
    if not game.records:
        raise UnusableError("none of its moves is a legal move in a legal position")
    return game


def inspect_sgf(source: str) -> dict[str, Any]:
    """Counts of what a source holds, with no regard to a recipe. Copies of a file count too."""
    files = list_source(source, wants)
    moves, skipped = 0, []
    sizes: Counter[int] = Counter()
    komi: Counter[float] = Counter()
    results = dict.fromkeys(_RESULTS.values(), 0)
    for found in chain.from_iterable(map(read_games, files)):
        if isinstance(found, Skipped):
            skipped.append({"file": found.file, "reason": found.reason})
            continue
        moves += found.moves
        sizes[found.size] += 1
        komi[found.komi] += 1
        results[_RESULTS[found.winner]] += 1
    if not sizes:
        raise nothing_usable(source, LOOKS_FOR, skipped)
    return {
        "format": "sgf",
        "files": len(files),
        "games": sizes.total(),
        "moves": moves,
        "sizes": {str(size): count for size, count in sizes.most_common()},
        "komi": {f"{value:g}": count for value, count in komi.most_common()},
        "results": results,
        "skipped": skipped,
    }
