"""Both forms of the tables, and `once`, beside plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.networks.cpu import tables
from sparring.networks.cpu.once import once

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("form", [tables._indexed, tables._compared])
@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32])
def test_each_lane_reads_its_own_table(form, dtype):
    table, keys = RANDOM.integers(-2, 3, (5, 3)).astype(dtype), RANDOM.integers(5, size=(7, 3))
    if dtype == np.float32:
        table[0] = np.nan, np.inf, -np.inf
    found = jax.jit(form)(table, keys)
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, np.take_along_axis(table, keys, axis=0))


@pytest.mark.parametrize("form", [tables._scattered, tables._reduced])
@pytest.mark.parametrize(("how", "start"), [("add", 0), ("max", 0), ("max", -np.inf)])
def test_values_meet_at_their_key_unless_it_is_past_the_end(form, how, start):
    values, keys = RANDOM.normal(size=(9, 3)).astype("f4"), RANDOM.integers(6, size=(9, 3))
    combine = sum if how == "add" else max
    expected = [
        [combine([start, *values[keys[:, lane] == row, lane]]) for lane in range(3)]
        for row in range(5)
    ]
    found = jax.jit(form, static_argnums=(0, 1, 2))(how, 5, start, values, keys)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_value_that_is_computed_once_has_its_gradient_and_a_branch_on_a_cpu_alone():
    sine, x = jax.jit(lambda x: once(jnp.sin, x)), np.float32(0.5)
    assert sine(x) == pytest.approx(np.sin(x))
    assert jax.grad(sine)(x) == pytest.approx(np.cos(x))
    assert " conditional(" in sine.lower(x).compile().as_text()
    assert "barrier" not in sine.trace(x).lower(lowering_platforms=("cuda",)).as_text()
