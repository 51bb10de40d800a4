"""A policy as users meet it: with the environment's own observations and actions."""

from dataclasses import replace

import jax

from sparring.acting.episodes import Policy
from sparring.envs.base import Interface
from sparring.learner.state import Tree


def served(policy: Policy, interface: Interface, label: str) -> Policy:
    """It takes what the network takes, and its `alternative` the environment's observation."""

    def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        action, carry = policy.act(params, carry, observation, key)
        return interface.decode(action), carry

    def act_on_own(params: Tree, carry: Tree, own: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        return act(params, carry, interface.encode(own), key)

    def appraise_own(params: Tree, carry: Tree, own: Tree) -> tuple[Tree, jax.Array | None]:
        assert policy.appraise
        return policy.appraise(params, carry, interface.encode(own))

    appraise = appraise_own if policy.appraise else None
    description = f"Acts in `{label}`. {interface.description} Start each episode with a new carry."
    own = Policy(
        act_on_own,
        policy.initial_carry,
        interface.observation,
        description,
        appraise,
        interface.fault,
    )
    return replace(policy, act=act, alternative=own)
