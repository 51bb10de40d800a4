"""A policy as users meet it: with the environment's own observations and actions."""

import jax

from sparring.acting.episodes import Policy
from sparring.envs.base import Interface
from sparring.learner.state import Tree


def served(policy: Policy, interface: Interface, label: str) -> Policy:
    def act(params: Tree, carry: Tree, own: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        action, carry = policy.act(params, carry, interface.encode(own), key)
        return interface.decode(action), carry

    def distribution_and_value(
        params: Tree, carry: Tree, own: Tree
    ) -> tuple[Tree, jax.Array | None]:
        assert policy.distribution_and_value
        return policy.distribution_and_value(params, carry, interface.encode(own))

    description = f"Acts in `{label}`. {interface.description} Start each episode with a new carry."
    return Policy(
        act,
        policy.initial_carry,
        interface.observation,
        description,
        distribution_and_value if policy.distribution_and_value else None,
        interface.fault,
    )
