"""What each technique of self-play is worth: python -m benchmarks.go_techniques [NAME]...

Each variant trains on 7×7 for the same CPU time on one device, compiling apart. It then meets the
line that has all of `BASE`. `another seed` shows the noise.
"""

import argparse
import math
import os
import tempfile
import time

from benchmarks.tables import header, row
from sparring.common.user_cache import compilation_cache

BASE = """env.size=7 env.komi=8.5 cpu_devices=1 model.channels=32 model.blocks=3
search.simulations=8 search.considered=4 search.least_spread=0.3 collect.episodes=128
collect.decided_at=0.9 train.steps=75 train.batch_size=128 train.accumulate=2 train.optimizer=muon
train.learning_rate=3e-3 train.window=4 train.value_lambda=0.92 train.average=30
model.liberties=true evaluate.gate.kind=always evaluate.simulations=4"""
VARIANTS = {
    "another seed": "seed=1",
    "Adam": "train.optimizer=adam train.learning_rate=2e-3",
    "outcomes alone": "train.value_lambda=1",
    "every game searched to its end": "collect.decided_at=null",
    "no liberty planes": "model.liberties=false",
    "no averaging": "train.average=0",
    "no least spread": "search.least_spread=0",
    "playout caps": "search.simulations=16 collect.full_search=0.3 collect.quick_simulations=4",
    "few simulations early": "collect.quick_generations=8 collect.quick_simulations=4",
    "growing window": "train.window=99 train.window_share=0.3",
    "margin in the value": "env.reward=area",
    "score in the search": "search.score_weight=0.3",
    "pruning": "search.prune=true",
}


def trained(changes: str, seconds: float):
    """The first checkpoint that has taken so much CPU time, as a contestant."""
    from sparring.arena.results import Evaluation, Verdict
    from sparring.learner.stopwatch import Stopwatch
    from sparring.loop.agents import load_agent
    from sparring.loop.generation import open_generation
    from sparring.loop.stages.ingest import begin
    from sparring.loop.stages.promote import promote
    from sparring.loop.stages.train import train
    from sparring.recipe.loading import load_recipe

    unjudged = Evaluation(verdict=Verdict(passed=True, reason="not judged")).model_dump(mode="json")
    with tempfile.TemporaryDirectory() as store:
        recipe = load_recipe("go-7x7", [*BASE.split(), *changes.split()])
        run, offset = begin(recipe, store, "techniques"), 0
        while seconds > 0:
            started = time.process_time()
            with Stopwatch() as watch:
                train(work := open_generation(run, offset), run)
            # The stopwatch goes by the wall clock, so only its proportion holds on a busy machine.
            working = watch.working / (watch.working + watch.compiling)
            seconds, offset = seconds - working * (time.process_time() - started), offset + 1
            for each in (work.other(0), work):
                each.commit(each.attempt("evaluate"), "evaluate", [], unjudged)
            promote(work)
        return load_agent(work.store, work.id("train")).contestant()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(VARIANTS))
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    os.environ.update(compilation_cache())
    from sparring.common.seeds import Seed
    from sparring.methods.selfplay.referee import GameReferee

    base = trained("", options.seconds)
    header(f"Against {base.name}", "Generations", "Wins of 256", "Elo")
    for name in options.names:
        variant = trained(VARIANTS.get(name, name), options.seconds)
        played = GameReferee(base.recipe).meet(variant, base, 128, 16, Seed(0))
        wins = sum(game.points for pair in played for game in pair)
        elo = 400 * math.log10((wins + 0.5) / (256.5 - wins))
        row(name, variant.name.partition("@")[2], f"{wins:.0f}", f"{elo:+.0f}")


if __name__ == "__main__":
    main()
