"""The baselines: stacked LSTM and GRU cells, and a network without memory."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.networks.cpu.dense import dense
from sparring.networks.sequence import Memory, SequenceModel, forget, orthogonal


class FeedForward(SequenceModel):
    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        return ()

    @nn.compact
    def __call__(
        self, memory: Memory, inputs: jax.Array, first: jax.Array
    ) -> tuple[Memory, jax.Array]:
        for _ in range(self.settings.layers):
            inputs = nn.relu(dense(self.settings.width, dtype=self.dtype)(inputs))
        return memory, inputs


class _Cells(SequenceModel):
    """Flax's cells, which have the standard equations, one above the other."""

    cell_class: ClassVar[Any]

    @nn.nowrap
    def cell(self, name: str) -> Any:
        starts = {"kernel_init": orthogonal, "recurrent_kernel_init": orthogonal}
        return self.cell_class(self.settings.width, dtype=self.dtype, name=name, **starts)

    @nn.compact
    def __call__(
        self, memory: Memory, inputs: jax.Array, first: jax.Array
    ) -> tuple[Memory, jax.Array]:
        def step(
            cell: nn.RNNCellBase, carry: Memory, now: tuple[jax.Array, jax.Array]
        ) -> tuple[Memory, jax.Array]:
            x, fresh = now
            return cell(jax.tree.map(lambda leaf: forget(fresh, leaf), carry), x)

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        after = []
        for layer, carry in enumerate(memory):
            carry, inputs = scan(self.cell(f"layer_{layer}"), carry, (inputs, first))
            after.append(carry)
        return tuple(after), inputs


class LSTM(_Cells):
    cell_class = nn.OptimizedLSTMCell

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        shape = (batch, self.settings.width)
        return tuple(
            (jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))
            for _ in range(self.settings.layers)
        )


class GRU(_Cells):
    cell_class = nn.GRUCell

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        shape = (batch, self.settings.width)
        return tuple(jnp.zeros(shape, jnp.float32) for _ in range(self.settings.layers))


class _PeepholeCell(nn.RNNCellBase):
    """An LSTM whose gates also see the cell (Gers, Schraudolph and Schmidhuber 2002)."""

    width: int
    dtype: Any

    @nn.compact
    def __call__(self, carry: Memory, x: jax.Array) -> tuple[Memory, jax.Array]:
        cell, hidden = carry
        gates = nn.Dense(4 * self.width, dtype=self.dtype, kernel_init=orthogonal, name="gates")
        admit, keep, new, show = jnp.split(gates(jnp.concatenate([x, hidden], -1)), 4, axis=-1)
        peep = self.param("peepholes", nn.initializers.zeros, (3, self.width))
        admit, keep = nn.sigmoid(admit + peep[0] * cell), nn.sigmoid(keep + peep[1] * cell)
        cell = keep * cell + admit * nn.tanh(new)
        hidden = nn.sigmoid(show + peep[2] * cell) * nn.tanh(cell)
        return (cell, hidden), hidden


class PeepholeLSTM(LSTM):
    @nn.nowrap
    def cell(self, name: str) -> nn.RNNCellBase:
        return _PeepholeCell(self.settings.width, self.dtype, name=name)
