import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax

from sparring.common.errors import SparringError
from sparring.export.onnx import convert, model
from sparring.methods.base import Policy

X = np.random.default_rng(0).normal(size=(3, 4, 6)).astype(np.float32)
INDICES = np.array([[0, 5, 5], [-1, 2, 9], [3, 3, -9]], np.int32)
"""Repeated, negative and out of range."""


def by_row(function):
    return lambda x, i: jax.vmap(function)(x, i)


CASES = {
    "smooth": lambda x, i: (
        jax.nn.gelu(x, False) + jax.nn.softplus(x) + jax.nn.elu(x) + jnp.sin(x) * jnp.cos(x) ** 3
    ),
    "rounding": lambda x, i: jnp.round(3 * x) + jnp.floor(x) * jnp.ceil(x) + x % 0.7,
    "integers": lambda x, i: i // 2 + i % 4 - lax.clamp(-2, i, 3) * jnp.sign(i) + (~i ^ 6),
    "casts": lambda x, i: (3 * x).astype(int) + i[:, :1, None].astype(bool),
    "guarded division": lambda x, i: jnp.where(i != 5, 17 // (i - 5) + 17 % (i - 5), 0),
    "division by zero": lambda x, i: 100 * lax.div(i, i - 5) + lax.rem(i, i - 5),
    "far sigmoid": lambda x, i: jnp.log(jax.nn.sigmoid(25 * x)),
    "saturating casts": lambda x, i: jnp.stack(
        [(300 * y).astype(t).astype(int) for t in ("uint8", "int8") for y in (x, jnp.sqrt(x))]
        + [(1e10 * x).astype(int)],
        1,
    ),
    "wrapping casts": lambda x, i: jnp.stack(
        [(99 * i).astype(t).astype(int) for t in ("uint8", "int8", "uint16", "uint32")], 1
    ),
    "wrapping sums": lambda x, i: (i.astype("uint8") * 77 - 200).astype(float),
    "bits": lambda x, i: lax.population_count(~(abs(i).astype("uint32") << 29) >> 3),
    "logic": lambda x, i: (
        ((x > 0) ^ (x <= 1)).any(1) & ~jnp.isfinite(1 / x[:, 0]) | (x != 0).all(1)
    ),
    "reductions": lambda x, i: x.prod(1) + x.min(1) + x.argmin(1) + x.std((1, 2))[:, None],
    "cumulative": lambda x, i: x.cumsum(2) + lax.cummax(x, 1, reverse=True),
    "slices": lambda x, i: jnp.concatenate([x[:, ::2, ::-1], x[:, 1:, :], x[:, -1, None]], 1),
    "parts": lambda x, i: jnp.stack([*jnp.unstack(x, axis=1), x[:, 0]], -1),
    "padding": lambda x, i: lax.pad(x, 7.0, [(0, 0, 0), (2, -1, 0), (0, 3, 0)]),
    "batch inside": lambda x, i: x.transpose(1, 0, 2).reshape(-1, 3).T.reshape(3, 4, -1, 2)[0, 0],
    "gather, filled": lambda x, i: jnp.take_along_axis(x[:, 0], i, 1, mode="fill", fill_value=8),
    "gather, clipped": by_row(lambda x, i: x[1:, i]),
    "windows": by_row(lambda x, i: lax.dynamic_slice(x, (i[0], i[2]), (2, 3))),
    "one window": lambda x, i: lax.dynamic_slice_in_dim(x, i[0, 1], 3, 2),
    "scatter": by_row(lambda x, i: x.at[:, i].add(x[:, :3]).at[i[0], 2:4].max(0.5).at[0].set(1)),
    "products": lambda x, i: jnp.einsum("bij,bkj->bki", x, x) @ X[0],
    "convolution": lambda x, i: lax.conv_general_dilated(
        x[:, None], X[:, None, :2, :2], (1, 2), [(1, 0), (2, 1)], rhs_dilation=(2, 1)
    ),
    "pooling": lambda x, i: sum(
        lax.reduce_window(x[..., None], start, join, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")
        for start, join in [(0.0, lax.add), (-np.inf, lax.max)]
    ),
    "branch": lambda x, i: lax.switch(i[0, 0] + 1, [jnp.exp, jnp.tanh, jnp.abs], x),
    "while": lambda x, i: lax.while_loop(lambda y: y.max() < 99, lambda y: 2 * y + abs(x), x),
    "scan": lambda x, i: lax.scan(
        lambda c, y: (c / 2 + y, c), x[:, 0], x.swapaxes(0, 1), reverse=True
    )[1].swapaxes(0, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_computes_what_jax_does(name):
    def function(inputs, key):
        return {"y": CASES[name](inputs["x"], inputs["i"])}

    (batch,), given = jax.export.symbolic_shape("batch"), {"x": X, "i": INDICES}
    inputs = {key: jax.ShapeDtypeStruct((batch, *a.shape[1:]), a.dtype) for key, a in given.items()}
    converted = model.convert(function, inputs, jax.eval_shape(function, inputs, None), batch)
    [found] = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, given)
    expected = np.asarray(jax.jit(function)(given, None)["y"])
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


def policy(choose):
    def act(params, carry, observation, key):
        return choose(observation * params, key), carry + jnp.tanh(observation)

    return Policy(act, lambda n: jnp.zeros((n, 3)), jax.ShapeDtypeStruct((3,), "float32"), "")


@pytest.mark.parametrize(
    ("rule", "wrong", "output"), [("tanh", "Sigmoid", "next_carry"), ("neg", "Identity", "action")]
)
def test_a_wrong_conversion_is_caught(monkeypatch, rule, wrong, output):
    lowest = policy(lambda x, key: (-x).argmax(-1))
    assert model.export(lowest, 2.0)[1]["difference"] < 1e-5
    monkeypatch.setitem(convert.RULES, rule, lambda g, e, x: g.op(wrong, x))
    with pytest.raises(SparringError, match=f"'{output}' differs"):
        model.export(lowest, 2.0)


def test_a_policy_that_samples_is_told_what_to_define():
    with pytest.raises(SparringError, match=r"random_.*network_policy"):
        model.export(policy(lambda x, key: jax.random.categorical(key, x)), 2.0)
