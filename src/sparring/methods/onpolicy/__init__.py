"""What the on-policy methods share: rollouts, advantages, evaluation, play and recording."""
