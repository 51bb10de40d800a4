"""Trains a game's recipe from nothing, and judges its champion: python -m benchmarks.games RECIPE

Each meets `random` and generation 0. connect-four also faces an exact solver (`pip install
bitbully`), tic-tac-toe every possible opponent, and go-small is asked about the empty board.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import sparring

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def command(store: str, *arguments: str) -> Any:
    words = [sys.executable, "-m", "sparring", *arguments, "--store", store, "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def answers(store: str, line: str, length: int) -> Callable[[list[list[int]]], list[int]]:
    policy = sparring.load_policy(line, store=store)

    def answer(games: list[list[int]]) -> list[int]:
        moves = np.array([game + [-1] * (length - len(game)) for game in games], np.int32)
        return np.asarray(policy({"moves": moves})).tolist()

    return answer


def against_the_solver(store: str, line: str) -> str:
    """One position, after 14 to 28 moves, from each of its games against itself."""
    from bitbully import BitBully, Board

    saved, random, solver = Path(store, "games.jsonl"), np.random.default_rng(0), BitBully()
    command(store, "match", line, line, "--games", "1200", "--save", str(saved))
    games = [json.loads(text)["moves"] for text in saved.read_text().splitlines()][::2]
    cut = [game[: random.integers(14, min(len(game), 29))] for game in games if len(game) > 14]
    rows = []
    for moves, chosen in zip(cut, answers(store, line, 42)(cut), strict=True):
        scores = solver.score_all_moves(Board.from_moves(moves))
        best, results = max(scores.values()), np.sign(list(scores.values()))
        keeps = results == np.sign(best)
        rows.append(
            (np.sign(scores[chosen]) == np.sign(best), keeps.mean(), scores[chosen] == best)
        )
    kept, by_chance, soonest = np.array(rows, float).T
    matters = by_chance < 1
    return (
        f"{len(rows)} positions: {kept.mean():.1%} keep the result, and {soonest.mean():.1%} also "
        f"the exact length. In the {matters.sum()} where a move can spoil it: "
        f"{kept[matters].mean():.1%}, where a random move keeps {by_chance[matters].mean():.1%}"
    )


def against_everyone(store: str, line: str) -> str:
    """Minimax is among the opponents, with each way of breaking its ties."""
    answer = answers(store, line, 9)
    ends = {"won": 0, "drawn": 0, "lost": 0}

    @cache
    def follow(moves: tuple[int, ...], side: int) -> None:
        last = set(moves[::-1][::2])
        if any(last >= set(three) for three in _LINES):
            ends["won" if len(moves) % 2 != side else "lost"] += 1
        elif len(moves) == 9:
            ends["drawn"] += 1
        else:
            ours = len(moves) % 2 == side
            for move in answer([list(moves)]) if ours else set(range(9)) - set(moves):
                follow((*moves, move), side)

    for side in (0, 1):
        follow((), side)
    return f"of all games that an opponent can bring about: {ends}"


def on_the_empty_board(store: str, line: str) -> str:
    from sparring.games.go.host import vertex
    from sparring.loop.agents import load_reference
    from sparring.methods.selfplay.network import GameModel
    from sparring.store.store import Store

    champion = load_reference(Store.open(store), line)
    model = GameModel(champion.recipe, np.float32)
    logits, values = model.assess(champion.params, model.game.start(1))
    seen = {name: np.array([x]) for name, x in model.game.table().observation(1).items()}
    searched = int(sparring.load_policy(line, store=store)(seen)[0])
    opens, raw = (vertex(move, champion.recipe.env.size) for move in (searched, logits.argmax()))
    return f"opens at {opens} ({raw} without search), and values Black at {values[0]:+.2f}"


JUDGES = {
    "connect-four": against_the_solver,
    "tic-tac-toe": against_everyone,
    "go-small": on_the_empty_board,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--games", default="200", help="against each opponent; 0 for none")
    parser.add_argument("--store", help="default: a temporary folder")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        store, line, began = options.store or folder, options.recipe, time.monotonic()
        generations = command(store, "run", line, *options.overrides)["generations"]
        print(f"{len(generations) - 1} generations in {time.monotonic() - began:.0f} s", flush=True)
        for opponent in ("random", f"{line}@0") if int(options.games) else ():
            print(command(store, "match", line, opponent, "--games", options.games), flush=True)
        if line in JUDGES:
            print(JUDGES[line](store, line))


if __name__ == "__main__":
    main()
