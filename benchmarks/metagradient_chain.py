"""The Discounting Chain ablation: MGRL and BMG, with and without the outer critic, five seeds.

    python -m benchmarks.metagradient_chain [--results DIR] [--plot FILE]

Runs the recipe `meta-chain` in its real trainer. Exits 1 unless every seed shows the published
finding. Curves that are already in DIR are not computed again.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring import load_recipe
from sparring.common.seeds import Seed
from sparring.envs.discounting_chain.environment import REWARDS
from sparring.learner.trainer import Step
from sparring.methods.base import build_method
from sparring.methods.metagradient.hyper import current

UPDATES, EVERY, SEEDS = 10_000, 50, range(5)
VARIANTS = list(product(("mgrl", "bmg"), (True, False)))
# Read off the plots of Bonnet, Midgley and Laterre (2022), at 10,000 updates.
PUBLISHED = {True: {"discount": 1.0, "return": 1.035}, False: {"discount": 0.9, "return": 1.0}}

Curves = dict[str, np.ndarray]  # [seeds, points]


def train(overrides: list[str]) -> Curves:
    """All seeds as one program. The return is the policy's exact expectation."""
    method: Any = build_method(load_recipe("meta-chain", overrides))

    def point(state: Any) -> dict[str, jax.Array]:
        discount = current(method.recipe, state.extra.hyper).discount
        start = method.agent.policy(state.params, method.env.first_observation()[None], discount)
        return {"discount": discount, "return": jax.nn.softmax(start.logits[0]) @ np.array(REWARDS)}

    def one_seed(key: jax.Array) -> Any:
        def update(now: Any, count: jax.Array) -> Any:
            step = Step(jax.random.fold_in(key, 2 + count), count)
            return method.updates.update(*now, None, step)[:2], None

        state = method.initial_state(jax.random.fold_in(key, 0))
        (state, _), curves = jax.lax.scan(
            lambda now, counts: (jax.lax.scan(update, now, counts)[0], point(now[0])),
            (state, method.updates.begin(state, jax.random.fold_in(key, 1))),
            jnp.arange(UPDATES).reshape(-1, EVERY),
        )
        return jax.tree.map(jnp.append, curves, point(state))

    return jax.device_get(jax.jit(jax.vmap(one_seed))(jnp.stack([Seed(n).key() for n in SEEDS])))


def measure(algorithm: str, outer_critic: bool, folder: Path) -> Curves:
    file = folder / f"{algorithm}-{'outer' if outer_critic else 'plain'}.npz"
    if not file.exists():
        started = time.process_time()
        overrides = [f"meta.algorithm={algorithm}", f"meta.outer_critic={outer_critic}".lower()]
        curves = train(overrides)
        np.savez(file, seconds=time.process_time() - started, **curves)
    return dict(np.load(file))


def as_published(curves: Curves, outer_critic: bool) -> bool:
    discount, score = curves["discount"][:, -1], curves["return"][:, -1]
    if outer_critic:
        return bool(discount.min() > 0.997 and score.min() > 1.025)
    return bool(discount.max() < 0.91 and score.max() < 1.005)


def plot(results: dict[tuple[str, bool], Curves], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    updates = np.arange(0, UPDATES + 1, EVERY)
    for axes, name in zip(figure.subplots(1, 2), ("discount", "return"), strict=True):
        for (algorithm, outer_critic), curves in results.items():
            values, colour = curves[name], "#0072b2" if outer_critic else "#d55e00"
            label = algorithm.upper() + (" + outer critic" if outer_critic else "")
            style = "-" if algorithm == "mgrl" else "--"
            axes.plot(updates, values.mean(0), style, color=colour, label=label)
            axes.fill_between(updates, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0)
        marks = [each[name] for each in PUBLISHED.values()]
        axes.plot([UPDATES] * len(marks), marks, "kx", label="published")
        axes.set(xlabel="updates", ylabel=name)
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    # For arrays this narrow, XLA's own CPU kernels take half the time of its YNNPACK ones.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_experimental_ynn_fusion_type=")
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(mp_context=context) as pool:
        folder = arguments.results or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        running = {variant: pool.submit(measure, *variant, folder) for variant in VARIANTS}
        results = {variant: future.result() for variant, future in running.items()}

    print("| Agent | Outer critic | Discount | Return | As published | CPU seconds a run |")
    print("| --- | --- | --- | --- | --- | --- |")
    for (algorithm, outer), curves in results.items():
        last = [curves[name][:, -1] for name in ("discount", "return")]
        spans = " | ".join(f"{values.min():.4f} to {values.max():.4f}" for values in last)
        print(
            f"| {algorithm.upper()} | {'yes' if outer else 'no'} | {spans} "
            f"| {as_published(curves, outer)} | {curves['seconds'] / len(SEEDS):.0f} |"
        )
    if arguments.plot:
        plot(results, arguments.plot)
    sys.exit(0 if all(as_published(curves, outer) for (_, outer), curves in results.items()) else 1)


if __name__ == "__main__":
    main()
