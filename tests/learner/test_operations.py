"""Counts of arithmetic against those worked out by hand."""

import jax
import numpy as np

from sparring.learner.operations import operations
from sparring.networks.encoders import Atari


def test_the_convolutions_of_the_atari_network():
    network, frames = Atari("float32"), np.zeros((1, 84, 84, 4), "float32")
    params = jax.eval_shape(network.init, jax.random.key(0), frames)
    products = 20 * 20 * 32 * 8 * 8 * 4 + 9 * 9 * 64 * 4 * 4 * 32 + 7 * 7 * 64 * 3 * 3 * 64
    assert operations(network.apply, params, frames) == 2 * products


def test_a_product_in_a_loop_counts_for_each_turn():
    def chained(rows, matrices):
        return jax.lax.scan(lambda x, matrix: (jax.jit(lambda: x @ matrix)(), None), rows, matrices)

    assert operations(chained, np.zeros((3, 5)), np.zeros((7, 5, 5))) == 7 * 2 * 3 * 5 * 5
