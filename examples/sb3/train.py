import json
import os
from pathlib import Path

import gymnasium
import numpy
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.save_util import load_from_zip_file

FIELDS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"

params = json.loads(os.environ["SPARRING_PARAMS"])
out, env = Path(os.environ["SPARRING_OUTPUT"]), gymnasium.make(params["env"])
torch.set_num_threads(1)
model = SAC("MlpPolicy", env, seed=int(os.environ["SPARRING_SEED"]), **params["sac"])

if parent := os.environ.get("SPARRING_PARENT"):
    model.set_parameters(Path(parent, "model.zip"))
    if model.log_ent_coef is not None:  # The learned temperature is not among those parameters.
        variables = load_from_zip_file(Path(parent, "model.zip"), load_data=False)[2]
        model.log_ent_coef.data.copy_(variables["log_ent_coef"].data)
    if (replay := Path(parent, "replay.npz")).exists():
        with numpy.load(replay) as steps:
            for step in zip(*(steps[name] for name in FIELDS), strict=True):
                model.replay_buffer.add(*step[:-1], [{"TimeLimit.truncated": step[-1].item()}])
    model.learning_starts -= model.replay_buffer.size()  # Only a new line acts at random.
    for _ in range(0, params["steps"], 1000):
        model.learn(1000, reset_num_timesteps=False)
        row = {"return": float(model.ep_info_buffer[-1]["r"])}
        row["critic_loss"] = float(model.logger.name_to_value["train/critic_loss"])
        with Path(os.environ["SPARRING_METRICS"]).open("a") as metrics:
            print(json.dumps(row), file=metrics)
model.save(out / "model.zip")

# The next night goes on with this replay. Its oldest step comes first, and nothing is pickled.
buffer = model.replay_buffer
kept = numpy.arange(buffer.pos - buffer.size(), buffer.pos)
numpy.savez_compressed(out / "replay.npz", **{name: getattr(buffer, name)[kept] for name in FIELDS})

# What `sparring serve` runs: the greedy action, scaled from [-1, 1] to the environment's range.
actor, space = model.actor.cpu(), env.action_space
scale = torch.nn.Linear(*space.shape, *space.shape).requires_grad_(False)
scale.weight.copy_(torch.diag(torch.tensor(space.high - space.low) / 2))
scale.bias.copy_(torch.tensor(space.high + space.low) / 2)
torch.onnx.export(
    torch.nn.Sequential(actor.latent_pi, actor.mu, torch.nn.Tanh(), scale),
    torch.zeros(1, *env.observation_space.shape),
    out / "policy.onnx",
    input_names=["observation"],
    output_names=["action"],
    dynamic_axes={"observation": {0: "batch"}, "action": {0: "batch"}},
    dynamo=False,
)
