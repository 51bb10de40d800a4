"""Kalah, with six pits a side. Replace it with your own game; `sparring check` tries it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.api import Game

PITS, SEEDS = 6, 4


class Position(NamedTuple):
    seeds: jax.Array  # [2, PITS + 1]: the mover's pits and store, then the other's
    player: jax.Array


class Kalah(Game):
    max_moves = 200
    sides = ("South", "North")

    def start(self) -> Position:
        return Position(jnp.array([[SEEDS] * PITS + [0]] * 2), jnp.int32(0))

    def to_play(self, state: Position) -> jax.Array:
        return state.player

    def legal(self, state: Position) -> jax.Array:
        return (state.seeds[0, :PITS] > 0) & state.seeds[1, :PITS].any()

    def play(self, state: Position, action: jax.Array) -> Position:
        ring = 2 * PITS + 1  # Sowing skips the other's store.
        seeds = state.seeds.ravel()
        hand, distance = seeds[action], (jnp.arange(ring) - action - 1) % ring
        seeds = seeds.at[action].set(0).at[:ring].add(hand // ring + (distance < hand % ring))
        last = (action + hand) % ring
        opposite = 2 * PITS - last
        captures = (last < PITS) & (seeds[last] == 1) & (seeds[opposite] > 0)
        taken = seeds.at[last].set(0).at[opposite].set(0).at[PITS].add(1 + seeds[opposite])
        seeds = jnp.where(captures, taken, seeds).reshape(2, -1)
        again = last == PITS  # A last seed in the store earns another turn.
        return Position(jnp.where(again, seeds, seeds[::-1]), state.player ^ ~again)

    def observe(self, state: Position) -> jax.Array:
        counts = jnp.stack([state.seeds[0], jnp.roll(state.seeds[1, ::-1], -1)])[..., None]
        return jnp.concatenate([counts / 12, counts == jnp.arange(8)], axis=-1)

    def outcome(self, state: Position) -> jax.Array:
        return jnp.sign(state.seeds[0].sum() - state.seeds[1].sum()) * (1 - 2 * state.player)

    def lead(self, state: Position) -> jax.Array:
        return (state.seeds[0, PITS] - state.seeds[1, PITS]) * (1 - 2 * state.player)

    def name(self, state: Position, action: int) -> str:
        return str(action + 1)

    def draw(self, state: Position) -> str:
        mine, theirs = (
            "".join(f"{n:3}" for n in row) for row in (state.seeds[0], state.seeds[1, ::-1])
        )
        return f"{theirs}\n   {mine}   {self.sides[state.player]} to move"
