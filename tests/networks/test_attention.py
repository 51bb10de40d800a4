"""The three kinds of attention, against their equations written out in NumPy."""

import jax
import numpy as np
import pytest

from sparring.networks import linear_attention
from sparring.networks.gtrxl import WindowAttention
from sparring.networks.linear_attention import Matrix, Projections, Traces
from sparring.networks.settings import Model
from sparring.networks.transformer import Gate
from tests.support.agents import random_params

STEPS, VALUES, FEATURES = 5, 3, 4
NO_RESETS = np.zeros((STEPS, 1), bool)


@pytest.fixture
def inputs():
    """One sequence for one head, in float64."""
    generator = np.random.default_rng(0)
    query, key, gamma = generator.uniform(0.1, 0.9, (3, STEPS, 1, 1, FEATURES))
    value, beta = generator.uniform(0.1, 0.9, (2, STEPS, 1, 1, VALUES))
    with jax.enable_x64():
        yield Projections(query, key, value - 0.5, gamma, beta, gamma, beta)


def galite(inputs, rule):
    empty = Matrix(np.zeros((1, 1, VALUES, FEATURES)), np.zeros((1, 1, FEATURES)))
    return jax.jit(linear_attention.galite, static_argnums=3)(empty, inputs, NO_RESETS, rule)


def agalite(inputs, pairs, earlier=0):
    shapes = [(pairs, VALUES), (pairs, FEATURES), (FEATURES,)]
    empty = Traces(*(np.zeros((1, 1, *shape)) for shape in shapes))
    counts = earlier + np.arange(STEPS)[:, None]
    return jax.jit(linear_attention.agalite)(empty, inputs, NO_RESETS, counts)


@pytest.mark.parametrize("rule", ["paper", "reference", "delta"])
def test_galite_follows_its_equations(inputs, rule):
    if rule == "delta":
        inputs = Projections(*inputs[:3], *(gate[..., :1] for gate in inputs[3:]))
    c, s, expected = np.zeros((VALUES, FEATURES)), np.zeros(FEATURES), []
    for q, k, v, gamma, beta in zip(*(part[:, 0, 0] for part in inputs[:5]), strict=True):
        if rule == "delta":
            c = (1 - gamma) * c + gamma * beta * np.outer(v - c @ k, k)
            s = (1 - gamma) * s + gamma * beta * k
        else:
            kept = np.outer(1 - beta, 1 - gamma) if rule == "paper" else 1 - np.outer(beta, gamma)
            c = kept * c + np.outer(beta * v, gamma * k)
            s = (1 - gamma) * s + gamma * k
        expected.append(c @ q / (s @ q + 1e-10))
    np.testing.assert_allclose(galite(inputs, rule)[1][:, 0, 0], expected, atol=1e-12)


def test_agalites_traces_add_up_to_galites_matrix(inputs):
    pairs = 16  # r − 1 > 2n, for the last count n = STEPS + 1
    traces, _ = agalite(inputs, pairs)
    values, keys = np.asarray(traces.values[0, 0]), np.asarray(traces.keys[0, 0])
    matrix = np.asarray(galite(inputs, "paper")[0].matrix[0, 0])
    expected = (pairs - 1) / 2 * matrix + np.outer(values[0], keys[0])
    np.testing.assert_allclose(values.T @ keys, expected, atol=1e-12)


def test_agalite_tends_to_a_quarter_of_galite(inputs):
    quarter = np.asarray(galite(inputs, "paper")[1]) / 4
    coarse, fine = (np.abs(agalite(inputs, pairs)[1] - quarter).max() for pairs in (16, 1600))
    assert fine < coarse / 50
    assert fine < 0.003 * np.abs(quarter).max()


def test_agalite_counts_from_two_and_never_loses_its_phase(inputs):
    frequencies, trace = np.linspace(-np.pi, np.pi, 16), 0
    for n, (v, beta) in enumerate(zip(inputs.value, inputs.value_gate, strict=True), start=2):
        trace = (1 - beta[0, 0]) * trace + np.outer(np.cos(frequencies * n), beta * v)
    for earlier in (0, 30 * 10**7):
        np.testing.assert_allclose(agalite(inputs, 16, earlier)[0].values[0, 0], trace, atol=1e-12)


@pytest.mark.parametrize("steps", [2, 9])
def test_the_accelerators_scan_and_its_gradients_equal_the_processors(steps):
    generator = np.random.default_rng(0)
    kept = generator.uniform(size=(steps, 2, 1, 3))
    kept[1, 0] = 0  # One episode begins anew.
    added, weights = generator.normal(size=(2, steps, 2, 4, 3))
    arguments = kept, added, generator.normal(size=(2, 4, 3))

    def states_and_gradients(scan, weights, *arguments):
        states, backwards = jax.vjp(scan, *arguments)
        return states, *backwards(weights)

    found, expected = (
        jax.jit(states_and_gradients, static_argnums=0)(scan, weights, *arguments)
        for scan in (linear_attention.in_parallel, linear_attention.in_turn)
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_gtrxl_scores_by_content_and_distance_within_its_window():
    window, steps, width, size = 3, 5, 6, 4
    generator = np.random.default_rng(0)
    slots = generator.normal(size=(window + steps, width)).astype(np.float32)
    u, w = biases = generator.normal(size=(2, 1, size)).astype(np.float32)
    distance = window + np.arange(steps)[:, None] - np.arange(window + steps)
    visible = (distance >= 0) & (distance <= window)
    attention = WindowAttention(
        Model(width=width, heads=1, head_size=size, window=window), "float32"
    )
    # Doubling stands in for the normalisation, which keys and values get and queries do not.
    arguments = slots[None, :window], visible[None], biases, slots[window:, None], lambda x: 2 * x
    params = random_params(lambda key: attention.init(key, *arguments))
    _, heads = jax.jit(lambda: attention.apply(params, *arguments))()
    to = {name: kernel[:, 0] for name, kernel in params["params"].items()}
    rates = 10_000 ** -(np.arange(0, width, 2) / width)
    for i in range(window, window + steps):
        query, seen = slots[i] @ to["query"], range(i - window, i + 1)
        scores = [
            (query + u[0]) @ (2 * slots[j] @ to["key"])
            + (query + w[0])
            @ (np.r_[np.sin((i - j) * rates), np.cos((i - j) * rates)] @ to["position"])
            for j in seen
        ]
        weights = np.exp(np.array(scores) / size**0.5)
        expected = weights / weights.sum() @ (2 * slots[seen] @ to["value"])
        np.testing.assert_allclose(heads[i - window, 0, 0], expected, atol=1e-4)


def test_a_new_gate_mostly_passes_its_input_on():
    gate, x = Gate(jax.nn.initializers.zeros, "float32"), np.float32([1, -2])
    output, _ = jax.jit(gate.init_with_output)(jax.random.key(0), x, x)
    np.testing.assert_allclose(output, x / (1 + np.exp(-2)), rtol=1e-6)
