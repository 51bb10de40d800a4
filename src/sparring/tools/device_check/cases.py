"""What is trained for each method."""

from sparring.recipe.loading import load_recipe
from sparring.recipe.schema import Recipe

SOURCES: dict[str, str | dict[str, object]] = {
    "selfplay": "go-small",
    "ppo": {"method": "ppo", "env": {"name": "cartpole"}},
    "sac": {"method": "sac", "env": {"id": "Pendulum-v1"}},
    "goal": "goal-tabletop",
    "memory": "memory-tmaze",
    "metagradient": "meta-chain",
    "plasticity": "plasticity-online",
}

# Adam takes a full step even on a gradient that is only rounding, and hides a wrong scale.
_PLAIN_STEPS = (
    "train.optimizer=sgd",
    "train.learning_rate=0.05",
    "train.warmup_steps=0",
    "train.weight_decay=0",
    "train.precision=float32",
    "gpu_deterministic=true",
)
_OWN = {"selfplay": ("search.precision=float32",)}


def as_shipped(method: str) -> Recipe:
    return load_recipe(SOURCES[method], ["train.fit_devices=true"])


def exact(method: str) -> Recipe:
    """A smoke test's four updates, after which two processors differ by rounding alone."""
    return load_recipe(SOURCES[method], [*_PLAIN_STEPS, *_OWN.get(method, ())], smoke=True)
