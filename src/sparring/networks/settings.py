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
    """GaLiTe's matrix keeps (1 − β)⊗(1 − γ) of itself with `paper`, which is what AGaLiTe
    approximates. With `reference` it keeps 1 − β⊗γ, as in the authors' code."""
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
    """This chooses D, which wears a strength down. It is k² for `reversed-oja`, v² for `oja` and 1
    for `hebbian`."""
    memory: Literal["vector", "matrix"] = "vector"
    """A `vector` has one strength for each neuron. A `matrix` is written by kᵢvⱼ and read as kᵀH′,
    and has no traces."""
    gamma_plus: NonNegativeFloat = 0.01
    """A new line's strengths grow at this rate, γ₊. The checkpoint holds it, and
    `train.transforms.parameters` can change it."""
    gamma_minus: NonNegativeFloat = 0.01
    """A new line's strengths wear down at this rate, γ₋, which is kept in the same way."""
    spread: float = Field(1.0, ge=1)
    """The neurons' rates are spaced logarithmically, from γ down to γ divided by this."""
    h_max: PositiveFloat = 1.0
    """A strength grows towards this value."""
    recurrent: bool = False
    """Set this to let the apical branch read the previous output too."""
    drive: Literal["product", "sum", "modulated", "previous-key"] = "product"
    """A step writes kv with `product`, k + v with `sum`, kv times 1 + the previous output with
    `modulated`, or v under the previous k with `previous-key`."""


class Model(Settings):
    kind: Kind = "agalite"
    """The agent's memory is of this kind."""
    encoder: Literal["vector", "atari", "impala"] = "vector"
    """Images are flattened by `vector`, or read by the three convolutions of `atari` or the
    residual network `impala`. Other observations are always flattened."""
    layers: PositiveInt = 1
    """The memory has this many layers."""
    width: PositiveInt = 128
    """Each layer of the memory has this many units."""
    heads: PositiveInt = 4
    """A transformer has this many attention heads."""
    head_size: PositiveInt = 64
    """Each attention head has this many features."""
    block: Literal["gated", "pre-norm", "post-norm"] = "gated"
    """A transformer's layers are joined by GRU-like gates if `gated`, or by `pre-norm` or
    `post-norm` residual connections."""
    expansion: PositiveInt = 4
    """In AGaLiTe and GaLiTe, keys and queries have this many times `head_size` features. The paper
    calls it η."""
    frequencies: int = Field(2, ge=2)
    """In AGaLiTe, this many pairs of vectors, r, stand for GaLiTe's matrix. As r grows, the
    attention's output tends to a quarter of GaLiTe's."""
    span: int = Field(2, ge=2)
    """The gates of a new AGaLiTe or GaLiTe remember for 2 to this many steps (chrono
    initialisation). The paper has 2."""
    window: PositiveInt = 128
    """Each layer of GTrXL sees this many earlier steps, M, in acting and in learning alike."""
    galite: GaLiTeVariant = GaLiTeVariant()
    plastic: PlasticVariant = PlasticVariant()
    readout_width: NonNegativeInt = 128
    """The actor's head and the critic's each have a tanh layer of this width. With 0 the heads are
    linear."""
    policy_gain: PositiveFloat = 0.01
    """The actor's first weights are scaled by this. A small gain gives a uniform policy, which
    never finds the end of a long corridor."""
    reset: Literal["episode", "never", "step"] = "episode"
    """Training clears the memory at each `episode`, `never`, or at every `step` as a control. An
    evaluated episode always starts with an empty memory."""

    def checkpoint_shape(self) -> dict[str, Any]:
        values = self.model_dump(mode="json")
        keys = ("kind", "encoder", "readout_width", *_SHAPE_KEYS[self.kind])
        return {f"model.{key}": values[key] for key in keys}
