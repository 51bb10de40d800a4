"""Episodes spread over devices are the episodes of one."""

import json
import os
import subprocess
import sys

PLAY = """
import json, jax, sparring
from sparring.acting.episodes import EpisodeRunner, episode_scores
from sparring.learner import devices
from sparring.methods.base import build_method
from sparring.common.seeds import Seed

recipe = sparring.load_recipe("memory-tmaze", ["model.kind=gru", "env.length=3"], smoke=True)
method = build_method(recipe)
params = jax.jit(method.initial_state)(jax.random.key(0)).params
local_mesh, found = devices.local_mesh, []
for devices.local_mesh in (lambda rows: local_mesh(1), local_mesh):
    (wave,) = EpisodeRunner(method.policy(), method.env, 6, 10_000).waves(params, 6, Seed(0))
    steps = list(wave)
    (memory,) = jax.tree.leaves(steps[-1].carry)
    rows = [shard.data.shape[0] for shard in memory.addressable_shards]
    found.append([rows, episode_scores([steps])["length"].tolist()])
print(json.dumps(found))
"""


def test_six_episodes_use_three_of_four_devices_and_end_alike():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    printed = subprocess.check_output([sys.executable, "-c", PLAY], env=environment)
    (one, lengths), (three, spread_lengths) = json.loads(printed)
    assert (one, three) == ([6], [2, 2, 2])
    assert lengths == spread_lengths
    assert len(set(lengths)) > 2
