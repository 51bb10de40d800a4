"""Each Go learner against `random` on 5×5: `python -m benchmarks.go_learners [LEARNER ...]`."""

import sys
import tempfile
import time

import sparring
from sparring.common.seeds import Seed
from sparring.store.store import Store
from sparring.tools.match import line_up, play_match

GAMES = 400
COMMON = [
    "evaluate.opponents=[random]",
    "evaluate.past_champions=0",
    "model.channels=16",
    "collect.temperature=1",
    "train.learning_rate=2e-3",
    "train.window=2",
]
LEARNERS = {
    "actor-critic": ["generations=3", "collect.episodes=256", "train.steps=200"],
    "value": [
        "generations=3",
        "collect.episodes=256",
        "train.steps=200",
        "search.kind=lookahead",
        "collect.temperature=0.2",
        "evaluate.temperature=0.02",
    ],
    "attention": [
        "generations=4",
        "model.blocks=1",
        "collect.episodes=512",
        "train.steps=300",
        "train.batch_size=64",
        "train.window=1",
        "search.kind=raw",
        "env.reward=area",
    ],
}


def main(learners: list[str]) -> None:
    print(f"learner        champion  wins of {GAMES} against random  against generation 0  seconds")
    for learner in learners:
        overrides = [f"model.learner={learner}", *COMMON, *LEARNERS[learner]]
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            status = sparring.run(sparring.load_recipe("go-small", overrides), folder)
            seconds, store, shares = time.monotonic() - started, Store.open(folder), []
            for opponent in ("random", "go-small@0"):
                recipe, players = line_up(store, ["go-small", opponent], [], "go-small")
                games = play_match(store, recipe, players[0], players[1], GAMES, Seed("benchmark"))
                shares.append(sum(game.points == 1 for game in games) / GAMES)
        wins = f"{shares[0]:26.1%}  {shares[1]:20.1%}"
        print(f"{learner:13}  {status['champion']:8}  {wins}  {seconds:7.0f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(LEARNERS))
