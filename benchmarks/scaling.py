"""Self-play's cost as board, batch, devices and shards grow: `python -m benchmarks.scaling`.

Each row changes one thing in `go-9x9` on one core, and samples the real collection.
"""

import os
import tempfile
from contextlib import ExitStack
from typing import Any

from benchmarks.speed.harness import cores, process, together
from benchmarks.tables import header, row
from sparring.common.user_cache import compilation_cache
from sparring.recipe.loading import load_recipe

SECONDS = 4
FULL_SIZE = ["env.size=19", "model={channels: 128, blocks: 10}", "collect.parallel_games=4"]


def _model(overrides: list[str]) -> tuple[Any, Any, Any]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    from sparring.learner import devices
    from sparring.methods.selfplay.network import GameModel

    recipe = load_recipe("go-9x9", overrides)
    devices.configure(recipe)
    model, random = GameModel(recipe, jnp.float32), np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    params = jax.tree.map(lambda s: 0.02 * random.standard_normal(s.shape, np.float32), shapes)
    return recipe, model, params


def moves_per_s(overrides: list[str], seconds: float) -> float:
    from sparring.common.seeds import Seed
    from sparring.methods.base import Shard
    from sparring.methods.selfplay.selfplay import collect_games
    from sparring.store.store import Store

    recipe, _, params = _model([*overrides, "collect.opening_moves=0"])
    with tempfile.TemporaryDirectory() as folder:
        shard = Shard(0, Seed(0), Store.open(folder).attempt("sample"), lambda done, total: None)
        return collect_games(recipe, params, 10_000, shard, seconds)["moves_per_s"]


def main() -> None:
    os.environ.update(compilation_cache())
    one, each = [cores()[:1]], [[core] for core in cores()]
    cases = {
        "none": ([], one),
        **{f"{n}×{n}": ([f"env.size={n}"], one) for n in (5, 13, 19)},
        "19×19, 128 channels, 10 blocks": (FULL_SIZE, one),
        **{f"{n} games at once": ([f"collect.parallel_games={n}"], one) for n in (4, 64)},
        f"{len(each)} cores as the devices of one shard": ([], [cores()]),
        f"{len(each)} shards, a core each": ([], each),
    }
    header("Change", "Searched moves a second")
    for name, (overrides, places) in cases.items():
        with ExitStack() as stack:
            pools = [stack.enter_context(process(place)) for place in places]
            pace = sum(together(pools, moves_per_s, overrides, SECONDS))
        row(name, f"{pace:,.0f}" if pace > 10 else f"{pace:.2f}")


if __name__ == "__main__":
    main()
