"""The `model` section of a recipe: encoder, memory and heads.

Each kind of memory reads the keys that concern it, so `model.kind=gru` alone swaps the memory.
"""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sparring.recipe.base import Settings

Kind = Literal["agalite", "galite", "gtrxl", "lstm", "peephole-lstm", "gru", "plastic", "none"]

KINDS: dict[Kind, str] = {
    "agalite": "sparring.networks.linear_transformers:AGaLiTe",
    "galite": "sparring.networks.linear_transformers:GaLiTe",
    "gtrxl": "sparring.networks.gtrxl:GTrXL",
    "lstm": "sparring.networks.recurrent:LSTM",
    "peephole-lstm": "sparring.networks.recurrent:PeepholeLSTM",
    "gru": "sparring.networks.recurrent:GRU",
    "plastic": "sparring.networks.plastic:Plastic",
    "none": "sparring.networks.recurrent:FeedForward",
}

_TRANSFORMER = ("layers", "width", "heads", "head_size", "block")
_SHAPE_KEYS: dict[Kind, tuple[str, ...]] = {
    "agalite": (*_TRANSFORMER, "expansion", "frequencies"),
    "galite": (*_TRANSFORMER, "expansion", "galite"),
    "gtrxl": _TRANSFORMER,
    "lstm": ("layers", "width"),
    "peephole-lstm": ("layers", "width"),
    "gru": ("layers", "width"),
    "plastic": ("layers", "width", "plastic"),
    "none": ("layers", "width"),
}


class GaLiTeVariant(Settings):
    decay: Literal["paper", "reference"] = "paper"
    """What the matrix keeps. `paper` is (1 − β)⊗(1 − γ), which AGaLiTe approximates. `reference` is
    1 − β⊗γ, as in the authors' code."""
    gates: Literal["factored", "unfactored", "scalar", "learned", "delta"] = "factored"
    """With `factored`, γ is an outer product of two sigmoids, and with `unfactored` it has one
    sigmoid for each feature. With `scalar`, β = γ is one number for each head. `learned` gates
    ignore the input, and a learned factor damps the decay. `delta` is the delta rule, with scalar
    gates and unit keys and queries, and ignores `decay`."""
    features: Literal["factored-relu", "factored-elu", "relu", "elu", "dpfp"] = "factored-relu"
    """`factored-relu` and `factored-elu` are an outer product of two ReLU or ELU + 1 projections.
    `relu` and `elu` are one projection, of `head_size` features. `dpfp` is the deterministic
    parameter-free projection, of order η."""


class PlasticVariant(Settings):
    rule: Literal["reversed-oja", "oja", "hebbian"] = "reversed-oja"
    """D, which wears a strength down. It is k² for `reversed-oja`, v² for `oja` and 1 for
    `hebbian`."""
    memory: Literal["vector", "matrix"] = "vector"
    """A `vector` has one strength for each neuron. A `matrix` is written by kᵢvⱼ and read as kᵀH′,
    and has no traces."""
    gamma_plus: NonNegativeFloat = 0.01
    """γ₊, the rate at which a strength grows in a new line. The checkpoint holds it, and
    `train.transforms.parameters` can change it."""
    gamma_minus: NonNegativeFloat = 0.01
    """γ₋, the rate at which a strength wears down. It is kept in the same way."""
    spread: float = Field(1.0, ge=1)
    """The neurons' rates are log-spaced, down to γ divided by this."""
    h_max: PositiveFloat = 1.0
    """The value towards which a strength grows."""
    recurrent: bool = False
    """The apical branch also reads the previous output."""
    drive: Literal["product", "sum", "modulated", "previous-key"] = "product"
    """What is written. `product` is kv, `sum` is k + v, `modulated` multiplies v by 1 + the
    previous output, and `previous-key` takes the previous step's k."""


class Model(Settings):
    kind: Kind = "agalite"
    """The kind of memory."""
    encoder: Literal["vector", "atari", "impala"] = "vector"
    """How images are read: `vector` flattens them, `atari` has three convolutions, and `impala` is
    a residual network. Other observations are always flattened."""
    layers: PositiveInt = 1
    """The number of the memory's layers."""
    width: PositiveInt = 128
    """The width of each of the memory's layers."""
    heads: PositiveInt = 4
    """The attention heads of a transformer."""
    head_size: PositiveInt = 64
    """The size of each head."""
    block: Literal["gated", "pre-norm", "post-norm"] = "gated"
    """A transformer's layers have GRU-like gates (`gated`), or residual connections (`pre-norm`,
    `post-norm`)."""
    expansion: PositiveInt = 4
    """η: in AGaLiTe and GaLiTe, keys and queries have η × `head_size` features."""
    frequencies: int = Field(2, ge=2)
    """r: how many pairs of vectors stand for GaLiTe's matrix in AGaLiTe. As r grows, the
    attention's output tends to a quarter of GaLiTe's."""
    span: int = Field(2, ge=2)
    """The gates of a new AGaLiTe or GaLiTe remember for 2 to this many steps (chrono
    initialisation). The paper has 2."""
    window: PositiveInt = 128
    """M: how many earlier steps each GTrXL layer sees, in acting and in learning alike."""
    galite: GaLiTeVariant = GaLiTeVariant()
    plastic: PlasticVariant = PlasticVariant()
    readout_width: NonNegativeInt = 128
    """The width of the tanh layer in the actor's head, and in the critic's. With 0 the heads are
    linear."""
    policy_gain: PositiveFloat = 0.01
    """The scale of the actor's first weights. A small one starts with a uniform policy, which never
    finds the end of a long corridor."""
    reset: Literal["episode", "never", "step"] = "episode"
    """When training clears the memory: at each `episode`, `never`, or at every `step` as a control.
    An evaluated episode always starts with an empty memory."""

    def checkpoint_shape(self) -> dict[str, Any]:
        values = self.model_dump(mode="json")
        keys = ("kind", "encoder", "readout_width", *_SHAPE_KEYS[self.kind])
        return {f"model.{key}": values[key] for key in keys}
