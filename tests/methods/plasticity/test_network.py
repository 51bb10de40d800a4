"""The plastic network and its neighbours, against their equations in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.methods.plasticity.network import Readout
from sparring.networks.normalizer import Normalizer, empty_statistics
from sparring.networks.sequence import build_sequence_model
from sparring.networks.settings import Model
from tests.support.agents import random_params

STEPS, BATCH, FEATURES, WIDTH = 7, 3, 4, 6
PLUS, MINUS, H_MAX = 0.3, 0.2, 1.5
RANDOM = np.random.default_rng(1)
INPUTS = RANDOM.normal(size=(STEPS, BATCH, FEATURES)).astype(np.float32)
INPUTS[3, 0] = 0  # padding
ERRORS = RANDOM.normal(size=(STEPS, BATCH, WIDTH)).astype(np.float32)
FIRST = np.zeros((STEPS, BATCH), bool)
FIRST[4, 1] = True
WRITE = np.ones((STEPS, BATCH), bool)
WRITE[2, 2] = False


def plastic(**variant):
    model = build_sequence_model(
        Model(kind="plastic", width=WIDTH, plastic={"h_max": H_MAX} | variant)
    )
    params = random_params(model.init, model.initial_memory(BATCH), INPUTS, FIRST, scale=0.6)
    layer = params["params"]["layer_0"]
    layer["gamma_plus"][:], layer["gamma_minus"][:] = PLUS, MINUS
    return model, params, layer


def activity(branch, x):
    return np.maximum(x @ branch["kernel"] + branch["bias"], 0)


def test_a_constant_input_follows_the_closed_form():
    model, params, layer = plastic()
    x = 0.5 * INPUTS[0]
    k, v = activity(layer["apical"], x), activity(layer["basal"], x)
    a = 1 - PLUS * k * v - MINUS * k**2
    assert (a > 0).all()
    assert ((k > 0) & (v > 0)).sum() >= 3
    limit = PLUS * H_MAX * v / np.maximum(PLUS * v + MINUS * k, 1e-9)
    expected = limit * (1 - a ** np.arange(1, 41)[:, None, None])
    _, outputs = jax.jit(model.apply)(
        params, model.initial_memory(BATCH), np.stack([x] * 40), np.zeros((40, BATCH), bool)
    )
    np.testing.assert_allclose(outputs, k * expected, atol=1e-5)


def by_the_equations(layer, row, rule="reversed-oja", drive="product", **variant):
    matrix = variant.get("memory") == "matrix"
    profile = variant.get("spread", 1) ** -np.linspace(0, 1, WIDTH)
    for time, x in enumerate(INPUTS[:, row]):
        if time == 0 or FIRST[time, row]:
            h, y, key = np.zeros((WIDTH,) * (1 + matrix)), np.zeros(WIDTH), np.zeros(WIDTH)
        if not x.any():
            yield np.zeros(WIDTH)
            continue
        k = activity(layer["apical"], np.append(x, y) if variant.get("recurrent") else x)
        v = activity(layer["basal"], x) * (1 + y * (drive == "modulated"))
        by = key if drive == "previous-key" else k[:, None] if matrix else k
        wear = {"reversed-oja": by**2, "oja": v**2, "hebbian": 1}[rule]
        growth = (H_MAX - h) * (by + v if drive == "sum" else by * v)
        if WRITE[time, row]:
            h = np.maximum(h + profile * (PLUS * growth - MINUS * h * wear), 0)
        y, key = k @ h if matrix else k * h, k
        yield y


@pytest.mark.parametrize(
    "variant",
    [
        {"rule": "oja", "spread": 10, "recurrent": True},
        {"rule": "hebbian", "drive": "sum"},
        {"drive": "modulated"},
        {"drive": "previous-key"},
        {"memory": "matrix"},
    ],
    ids=str,
)
def test_each_variant_follows_its_equations_scanned_or_step_by_step(variant):
    model, params, layer = plastic(**variant)
    expected = np.stack([list(by_the_equations(layer, r, **variant)) for r in range(BATCH)], axis=1)
    assert np.count_nonzero(expected) > 10
    memory, apply = model.initial_memory(BATCH), jax.jit(model.apply)
    np.testing.assert_allclose(apply(params, memory, INPUTS, FIRST, WRITE)[1], expected, atol=1e-4)
    for time in range(STEPS):
        memory, output = apply(params, memory, *(a[time, None] for a in (INPUTS, FIRST, WRITE)))
        np.testing.assert_allclose(output[0], expected[time], atol=1e-4)


@pytest.mark.parametrize("rule", ["reversed-oja", "oja", "hebbian"])
def test_traces_give_the_gradients_of_backpropagation_through_time(rule):
    model, params, _ = plastic(rule=rule)
    empty = model.initial_memory(BATCH)

    def loss(params, memory, inputs, first, write, errors):
        memory, outputs = model.apply(params, memory, inputs, first, write)
        return (errors * outputs).sum(), memory

    sequence = (INPUTS, FIRST, WRITE, ERRORS)
    gradient = jax.jit(jax.grad(loss, has_aux=True))
    through_time = np.concatenate(jax.tree.leaves(gradient(params, empty, *sequence)[0]), None)

    def step_by_step(keep_traces):
        memory, total = model.with_traces(empty, FEATURES), 0
        for time in range(STEPS):
            grads, memory = gradient(params, memory, *(each[time, None] for each in sequence))
            total += np.concatenate(jax.tree.leaves(grads), None)
            if not keep_traces:
                memory = model.with_traces(model.without_traces(memory), FEATURES)
        return total

    np.testing.assert_allclose(step_by_step(True), through_time, atol=1e-5, rtol=1e-5)
    assert np.abs(step_by_step(False) - through_time).max() > 0.1


def test_the_normalizer_uses_the_mean_and_variance_so_far():
    statistics, normalizer = empty_statistics(BATCH, FEATURES), Normalizer()
    params = {"params": {"gain": np.full(FEATURES, 2.0), "offset": np.full(FEATURES, 0.5)}}
    apply = jax.jit(normalizer.apply)
    for time, x in enumerate(INPUTS):
        statistics, z = apply(params, statistics, x)
        seen = INPUTS[: time + 1]
        expected = 2 * (x - seen.mean(0)) / np.sqrt(seen.var(0, ddof=1) + 1e-5) + 0.5 if time else x
        np.testing.assert_allclose(z, expected, atol=1e-4)


def test_separate_feedback_weights_carry_the_error_and_learn_like_the_kernel():
    head, y, error = Readout(WIDTH, True, jnp.float32), INPUTS[0], ERRORS[0]
    params = jax.jit(head.init)(jax.random.key(0), y)
    weights = jax.device_get(params["params"])
    assert np.abs(weights["kernel"] - weights["feedback"]).max() > 0.3
    output, back = jax.vjp(jax.jit(head.apply), params, y)
    grads, signal = back(error)
    np.testing.assert_allclose(output, y @ weights["kernel"], atol=1e-5)
    np.testing.assert_allclose(signal, error @ weights["feedback"].T, atol=1e-5)
    for name in ("kernel", "feedback"):
        np.testing.assert_allclose(grads["params"][name], y.T @ error, atol=1e-5)


def test_the_peephole_lstms_gates_see_its_cell():
    model = build_sequence_model(Model(kind="peephole-lstm", width=WIDTH))
    arguments = model.initial_memory(BATCH), INPUTS, np.zeros_like(FIRST)
    params = random_params(model.init, *arguments)
    gates, peep = (params["params"]["layer_0"][name] for name in ("gates", "peepholes"))

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    c = h = np.zeros((BATCH, WIDTH))
    for x, output in zip(
        INPUTS, np.array(jax.jit(model.apply)(params, *arguments)[1]), strict=True
    ):
        i, f, g, o = np.split(np.hstack([x, h]) @ gates["kernel"] + gates["bias"], 4, axis=1)
        c = sigmoid(f + peep[1] * c) * c + sigmoid(i + peep[0] * c) * np.tanh(g)
        h = sigmoid(o + peep[2] * c) * np.tanh(c)
        np.testing.assert_allclose(output, h, atol=1e-5)
