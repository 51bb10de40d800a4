"""The actor-critic, trained by PPO or A2C, of which `ppo` and `memory` are presets."""
