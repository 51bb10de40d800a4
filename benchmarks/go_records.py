"""Move prediction on held-out games: `python -m benchmarks.go_records FOLDER` of 9×9 SGF files."""

import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import sparring
from sparring.acting.search import ILLEGAL
from sparring.games.chunks import GAMES_PER_CHUNK, Games
from sparring.games.go import rules
from sparring.games.go.game import Go
from sparring.games.go.sgf.games import parse_game
from sparring.loop.agents import load_reference
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.store.store import Store

SETTINGS = [
    "generations=3",
    "collect.episodes=0",
    "train.steps=300",
    "train.batch_size=128",
    "train.learning_rate=2e-3",
    "evaluate.gate.kind=always",
    "evaluate.gate.pairs=4",
    "evaluate.search=raw",
    "evaluate.opponents=[]",
    "evaluate.past_champions=0",
]


def main(folder: Path) -> None:
    files = sorted(folder.rglob("*.sgf"))
    held_out = files[::10][:GAMES_PER_CHUNK]
    records = [parse_game(file.read_bytes()).records[0] for file in held_out]
    positions = replay_games(Games.of(records), Go(9, 0))
    legal = np.asarray(rules.legal(positions.boards))
    winner = np.asarray(positions.winner * positions.boards.to_play)
    decided = np.abs(winner) == 1
    print(f"{len(held_out)} of {len(files)} games held out, with {len(legal)} moves")
    print(f"chance: {np.mean(1 / legal.sum(axis=1)):.1%}\nupdates  top move  winner")

    with tempfile.TemporaryDirectory() as scratch:
        games = Path(scratch, "games")
        games.mkdir()
        for number, file in enumerate(sorted(set(files) - set(held_out))):
            shutil.copyfile(file, games / f"{number}.sgf")
        recipe = sparring.load_recipe("go-9x9", [f"data.sources={games}", *SETTINGS])
        assert isinstance(recipe, SelfPlayRecipe)
        status = sparring.run(recipe, f"{scratch}/store")
        apply = jax.jit(GameModel(recipe, jnp.float32).apply)
        for row in status["generations"][1:]:
            checkpoint = load_reference(Store.open(status["store"]), f"go-9x9@{row['generation']}")
            output = apply(checkpoint.params, positions.boards)
            moves = np.mean(np.where(legal, output.logits, ILLEGAL).argmax(1) == positions.move)
            winners = np.mean((np.sign(output.value_logit) == winner)[decided])
            print(f"{row['updates']:7}  {moves:8.1%}  {winners:6.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
