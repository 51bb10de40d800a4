"""Episodes spread over devices are the episodes of one."""

import json
import os
import subprocess
import sys

PLAY = """
import json, jax, sparring
from sparring.methods.base import build_method
from sparring.acting.episodes import EpisodeRunner, episode_scores
from sparring.seeds import Seed

recipe = sparring.load_recipe("memory-tmaze", ["model.kind=gru", "env.length=3"], smoke=True)
method = build_method(recipe)
params = jax.jit(method.initial_state)(jax.random.key(0)).params
(wave,) = EpisodeRunner(method.policy(), method.env, 6, 10_000).waves(params, 6, Seed(0))
moments = list(wave)
(memory,) = jax.tree.leaves(moments[-1].carry)
rows = [shard.data.shape[0] for shard in memory.addressable_shards]
print(json.dumps([rows, episode_scores([moments])["length"].tolist()]))
"""


def play(devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return json.loads(subprocess.check_output([sys.executable, "-c", PLAY], env=environment))


def test_six_episodes_use_three_of_four_devices_and_end_alike():
    (one, lengths), (three, spread_lengths) = play(1), play(4)
    assert (one, three) == ([6], [2, 2, 2])
    assert lengths == spread_lengths
    assert len(set(lengths)) > 2
