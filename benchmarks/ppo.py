"""What `method: ppo` learns from an environment's id alone: `python -m benchmarks.ppo`.

Each seed trains one generation. Its checkpoint, without a gate, is then served in
Gymnasium's own environment, on seeds that no step has seen. LunarLander needs `pip install box2d`.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import sparring
from benchmarks.sac_peers import mean_return
from benchmarks.tables import header, row
from sparring.loop.agents import load_agent
from sparring.loop.generation import open_generation
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.train import train
from sparring.methods.base import build_method
from sparring.serving.policy import LoadedPolicy

ENVIRONMENTS = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "LunarLander-v3")
EPISODES = 100


def trained(env_id: str, overrides: list[str]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "agent.yaml")
        file.write_text(f"method: ppo\nenv: {{id: {env_id}}}\n")
        recipe = sparring.load_recipe(file, overrides)
        work = open_generation(begin(recipe, f"{folder}/store", "benchmark"), 0)
        agent = LoadedPolicy(load_agent(work.store, train(work).id), build_method(recipe).policy())
    steps = recipe.train.steps * recipe.train.batch_size * recipe.algorithm.rollout
    return mean_return(agent, env_id, EPISODES), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--env", action="append", choices=ENVIRONMENTS)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    header("Environment", "Steps", "Median return", "By seed")
    for env_id in arguments.env or ENVIRONMENTS:
        returns, steps = zip(
            *(
                trained(env_id, [f"seed={seed}", *arguments.overrides])
                for seed in range(arguments.seeds)
            ),
            strict=True,
        )
        each = ", ".join(f"{value:.0f}" for value in returns)
        row(env_id, f"{steps[0]:,}", f"{statistics.median(returns):.0f}", each)


if __name__ == "__main__":
    main()
