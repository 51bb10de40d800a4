"""What Stable-Baselines3 and CleanRL call a setting, and the keys that do its job here."""

_NAMES = {
    "algorithm.discount": "gamma",
    "algorithm.rollout": "n_steps num_steps",
    "algorithm.epochs": "n_epochs update_epochs",
    "algorithm.minibatches": "num_minibatches minibatch_size",
    "algorithm.clip": "clip_range clip_coef",
    "algorithm.entropy_weight": "ent_coef",
    "algorithm.value_weight": "vf_coef",
    "algorithm.normalize_returns": "norm_reward normalize",
    "algorithm.averaging": "tau",
    "algorithm.amount_entropy": "target_entropy",
    "replay.capacity": "buffer_size",
    "replay.warmup": "learning_starts",
    "replay.steps": "train_freq",
    "replay.updates": "gradient_steps",
    "model.normalize_observations": "norm_obs normalize",
    "model.hidden": "net_arch policy_kwargs",
    "model.activation": "activation_fn policy_kwargs",
    "model.memory_width": "lstm_hidden_size",
    "train.env_steps": "total_timesteps n_timesteps",
    "train.batch_size": "n_envs num_envs",
    "train.clip_norm": "max_grad_norm",
    "train.decay": "anneal_lr",
    "env.id": "env_id",
    "env.options": "env_kwargs",
    "env.wrappers": "env_wrapper frame_stack",
    "evaluate.pairs": "n_eval_episodes",
    "evaluate.actions": "deterministic",
}


def keys_for(foreign: str) -> list[str]:
    return [key for key, names in _NAMES.items() if foreign in names.split()]
