"""What the method `goal` learns: python -m benchmarks.goal {tabletop,sample PATH}

tabletop  `goal-tabletop` beside the same updates on its demonstrations alone, and two controls
sample    both kinds of conditioning, with a small encoder, on a sample of Bridge V2 at PATH
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import mean
from typing import Any

import sparring
from benchmarks.tables import header, row
from sparring.common.user_cache import compilation_cache
from sparring.store.line import Line
from sparring.store.store import Store

EPISODES = 1000
SMALL = [
    "data.image_size=64",
    "train.precision=float32",
    "model={encoder: [1, 1], width: 16}",
    "train={steps: 400, batch_size: 16, learning_rate: 0.001, warmup_steps: 20, log_every: 100}",
]


@contextmanager
def trained(recipe: Any) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as store:
        sparring.run(recipe, store)
        yield Line(Store.open(store), recipe.name)


def misled(policy: Any) -> Any:
    """Each episode is shown, from start to end, the goal of the one beside it."""
    import jax.numpy as jnp

    def act(params: Any, shown: Any, seen: Any, key: Any) -> Any:
        shown = jnp.roll(seen["goal"], 1, axis=0) if shown is None else shown
        return policy.act(params, (), seen | {"goal": shown}, key)[0], shown

    return replace(policy, act=act, initial_carry=lambda count: None)


def successes(seed: int) -> dict[str, float]:
    """All on the same episodes, which no stage has played."""
    from sparring.acting.episodes import EpisodeRunner
    from sparring.common.seeds import Seed
    from sparring.loop.agents import load_reference
    from sparring.methods.goal.method import Goal

    recipe = sparring.load_recipe("goal-tabletop", [f"seed={seed}"])
    method = Goal(recipe)
    told, shuffled = (
        method.task.runner(policy) for policy in (method.policy(), misled(method.policy()))
    )

    def success(line: Any, generation: int | str, player: EpisodeRunner = told) -> float:
        params = load_reference(line.store, f"{line.name}@{generation}").params
        return float(player.score(params, EPISODES, Seed(seed, "benchmark"))["success"].mean())

    without = sparring.load_recipe("goal-tabletop", [f"seed={seed}", "collect.episodes=0"])
    with closing(told), closing(shuffled), trained(recipe) as own, trained(without) as alone:
        return {
            "With own episodes: the champion": success(own, "champion"),
            "Demonstrations alone: after the same updates": success(alone, "latest"),
            "Demonstrations alone: the best generation": max(
                success(alone, number + 1) for number in range(recipe.generations)
            ),
            "The champion, shown another episode's goal": success(own, "champion", shuffled),
            "Untrained": success(own, 0),
        }


def tabletop(seeds: list[int]) -> None:
    found = [successes(seed) for seed in seeds]
    header("Success", *(f"Seed {seed}" for seed in seeds), "Mean")
    for name in found[0]:
        shares = [each[name] for each in found]
        row(name, *(f"{share:.1%}" for share in [*shares, mean(shares)]))


def sample(source: str) -> None:
    header("Conditioned on", "Loss of the first update", "Mean loss, by 100 updates")
    for name, told in {"a goal image": [], "language": ["language.encoder=stored"]}.items():
        recipe = sparring.load_recipe("goal-bridge", [f"data.sources={source}", *SMALL, *told])
        with trained(recipe) as line:
            logged = line.store.read(line.manifest(1, "train"), "metrics.jsonl").splitlines()
        first, *later = (f"{each['loss']:.1f}" for each in map(json.loads, logged))
        row(name, first, ", ".join(later))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tables = parser.add_subparsers(dest="table", required=True)
    # The recipe was tuned on seed 0.
    tables.add_parser("tabletop").add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    tables.add_parser("sample").add_argument("path")
    arguments = parser.parse_args()
    os.environ.update(compilation_cache())
    if arguments.table == "tabletop":
        tabletop(arguments.seeds)
    else:
        sample(arguments.path)


if __name__ == "__main__":
    main()
