"""A checkpoint as a policy: for a robot, and for an environment."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from sparring.learner.state import Tree
from sparring.methods.base import Policy
from sparring.methods.goal.network import GoalAgent
from sparring.methods.goal.statistics import to_actions
from sparring.methods.goal.task import GoalEnv

_MEANINGS = {
    "image": "what the camera sees now",
    "state": "the state, not normalised",
    "goal": "what should be achieved",
    "language": "the instruction's embedding",
}


def make_policy(agent: GoalAgent, task: GoalEnv | None, temperature: float) -> Policy:
    """It answers with a chunk [B, K, ...] if `actions.chunk` is above 1."""
    recipe, observation = agent.recipe, agent.observation()
    earlier, seen = recipe.model.history - 1, agent.signature.seen

    def initial_carry(count: int) -> Tree:
        if not earlier:
            return ()
        specs = {name: observation[name] for name in seen}
        past = {n: jnp.zeros((count, earlier, *s.shape), s.dtype) for n, s in specs.items()}
        return past | {"started": jnp.zeros(count, bool)}

    def act(params: Tree, carry: Tree, given: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        inputs = {name: jnp.asarray(given[name]) for name in observation}
        for name in seen:
            inputs[name] = now = inputs[name][:, None]
            if earlier:  # As in training, the first frame stands for those before it.
                started = jnp.expand_dims(carry["started"], tuple(range(1, now.ndim)))
                inputs[name] = jnp.concatenate([jnp.where(started, carry[name], now), now], axis=1)
        if earlier:
            carry = {n: inputs[n][:, 1:] for n in seen} | {
                "started": jnp.ones_like(carry["started"])
            }
        prediction = agent.predict(params, inputs)
        targets = prediction.sample(key, temperature) if temperature else prediction.mode()
        actions = to_actions(recipe.actions, params["statistics"]["action"], targets)
        actions = task.decode(actions) if task else actions
        return (actions if recipe.actions.chunk > 1 else actions[:, 0]), carry

    return Policy(act, initial_carry, observation, _description(agent, task))


def step_by_step(agent: GoalAgent, task: GoalEnv, temperature: float) -> Policy:
    """The policy that takes the first action of each chunk, and then looks again."""
    policy = make_policy(agent, task, temperature)

    def act(params: Tree, carry: Tree, given: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        actions, carry = policy.act(params, carry, given, key)
        return actions[:, 0], carry

    return policy if agent.recipe.actions.chunk == 1 else replace(policy, act=act)


def _description(agent: GoalAgent, task: GoalEnv | None) -> str:
    actions, language = agent.recipe.actions, agent.recipe.language
    if task:
        lines = [f"Acts in `{task.name}`. {task.description}", ""]
        lines.append(f"An action is {task.actions.describe()}.")
    else:
        motion = "changes of the state" if actions.motion == "state" else "commands as recorded"
        lines = [f"An action holds {motion} over {actions.merge} step(s), in the data's units."]
    if actions.positions:
        which = "All entries" if actions.positions is True else f"The entries {actions.positions}"
        lines.append(f"{which} are positions to go to, not motions.")
    if actions.gripper:
        lines.append("Its last entry is the gripper: 1 open, 0 closed.")
    if actions.chunk > 1:
        lines.append(f"The policy answers with the next {actions.chunk} actions.")
    if language:
        lines.append(f"Instructions were embedded by `{language.encoder}`.")
    lines += [
        "Start each episode with a new carry.",
        "",
        "| observation | meaning |",
        "| --- | --- |",
    ]
    return "\n".join([*lines, *(f"| `{n}` | {_MEANINGS[n]} |" for n in agent.observation())]) + "\n"
