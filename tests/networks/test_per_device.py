"""Gradients in bfloat16 on two devices, which need a process of their own that runs this file."""

import json
import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sparring.networks.per_device import as_in_the_batch, mean_per_device, summing_over


def noise(shape):
    return jax.random.uniform(jax.random.key(3), shape)


def on_two():
    def means(weight, x):
        product = x.astype(jnp.bfloat16) * weight.astype(jnp.bfloat16)
        return product.astype(jnp.float32).mean()

    def noisy(weight, x):
        return as_in_the_batch(lambda rows: rows * noise(rows.shape), weight * x).mean()

    mesh = Mesh(np.array(jax.devices()), ("data",))

    @partial(jax.jit, out_shardings=NamedSharding(mesh, PartitionSpec()))
    def slopes(x):
        with summing_over(mesh, "bfloat16"):
            return [jax.grad(mean_per_device, 1)(f, jnp.ones(()), x) for f in (means, noisy)]

    return list(map(float, slopes(np.float32([512, 512, 2, 2]))))


@pytest.mark.slow
def test_two_devices_add_in_float32_and_draw_what_one_does():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    exact, noisy = json.loads(
        subprocess.check_output([sys.executable, "-P", __file__], env=environment)
    )
    assert exact == 257  # In bfloat16, 256 + 1 is 256.
    assert noisy == pytest.approx(np.mean(np.asarray(noise((4,))) * [512, 512, 2, 2]))


if __name__ == "__main__":
    print(json.dumps(on_two()))
