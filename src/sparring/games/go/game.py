"""Go, as self-play sees it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.games.go import rules, symmetry
from sparring.games.go.host import Board
from sparring.games.go.notation import SGF
from sparring.games.go.rules import Boards
from sparring.games.go.table import GoTable
from sparring.games.record import BLACK, WHITE, Moves, Record
from sparring.games.rules import CERTAIN, Rules

_DESCRIPTION = """\
Go on a {size}×{size} board: area scoring, simple ko, no suicide. Point `row * {size} + column`
counts from the top left, and action {points} is a pass. The action is always legal.

| observation | meaning |
| --- | --- |
| `stones` | by row and column: 1 Black, -1 White, 0 empty |
| `to_play` | 1 if Black is to move, -1 if White |
| `komi` | the points that White gets; self-play used {komi:g} |
| `ko` | the point that the ko rule bars, or -1 |
| `last_move` | the previous action, or -1 |
"""


@dataclass(unsafe_hash=True)
class Go(Rules):
    size: int
    komi: float
    reward: str = "win"

    actions_per_point = 1
    notation = SGF
    portable_rules = True
    stores_positions = True

    def __post_init__(self) -> None:
        self.shape, self.actions = (self.size, self.size), self.size**2 + 1
        self.description = _DESCRIPTION.format(size=self.size, points=self.size**2, komi=self.komi)

    def start(self, count: int) -> Boards:
        return rules.empty(count, self.size, self.komi)

    def legal(self, boards: Boards) -> jax.Array:
        return rules.legal(boards)

    def play(self, boards: Boards, actions: jax.Array) -> Boards:
        return rules.play(boards, actions)

    def margin(self, boards: Boards, wanted: jax.Array) -> jax.Array:
        return rules.margin(boards, wanted)

    def value(self, margin: jax.Array, winner: jax.Array) -> jax.Array:
        if self.reward == "win":
            return winner
        shaped = (winner + jnp.clip(margin / self.size**2, -1, 1)) / 2
        return jnp.where(jnp.isnan(margin), winner, shaped)

    def pass_ends(self, boards: Boards) -> jax.Array:
        return boards.passes > 0

    def pruned_actions(self, boards: Boards) -> jax.Array:
        """Early passes lose by komi, which would teach Black that it always loses."""
        early = (5 * (boards.chains != 0).sum(axis=1) < 2 * boards.points) & ~self.pass_ends(boards)
        return jnp.concatenate([rules.own_eyes(boards), early[:, None]], axis=1)

    def preferences(self, player: str, boards: Boards) -> jax.Array:
        """`greedy` takes the most area; `smart-greedy` adds a sixth of a point for each liberty."""
        if player in ("random", "opening"):
            # An opening has a pass only if there is nothing else.
            return jnp.zeros((len(boards.komi), self.actions)).at[:, -1].set(-(player == "opening"))
        after = self.children(boards)
        margin = rules.margin(after)
        worth, ending = (margin + after.komi) / boards.points, CERTAIN
        if player == "smart-greedy":
            liberties = rules.liberties(after, BLACK) - rules.liberties(after, WHITE)
            worth, ending = (6 * (margin + after.komi) + liberties) / (7 * boards.points), 1.0
        mine = jnp.where(after.over, ending * jnp.sign(margin), worth) * -after.to_play
        return mine.reshape(-1, self.actions)

    def planes(self, boards: Boards, detailed: bool = False) -> jax.Array:
        mine = boards.chains * boards.to_play[:, None]
        by_point = [
            mine > 0,
            mine < 0,
            (mine > 0) & boards.atari,
            (mine < 0) & boards.atari,
            (mine == 0) & ~rules.legal(boards)[:, :-1],
            jnp.arange(boards.points) == boards.last[:, None],
        ]
        komi_for_me = -boards.to_play * boards.komi / (2 * boards.size)
        # The plane of ones shows where the padding, and so the edge, is.
        by_board = [boards.passes > 0, jnp.clip(komi_for_me, -4, 4), jnp.ones_like(boards.komi)]
        stack = [*by_point, *(jnp.broadcast_to(value[:, None], mine.shape) for value in by_board)]
        if detailed:
            liberties = rules.chain_liberties(boards)
            stack += [own & (liberties == count) for count in (2, 3) for own in by_point[:2]]
        stacked = jnp.stack([plane.T.astype(jnp.float32) for plane in stack], axis=-1)
        return stacked.reshape(*self.shape, -1, len(stack))

    def ownership(self, boards: Boards) -> jax.Array:
        return rules.ownership(boards)

    def count(self, boards: Boards, owners: jax.Array) -> jax.Array:
        return super().count(boards, owners) - boards.komi

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        actions = symmetry.sources(self.size)
        return actions[:, :-1], actions

    def turn(self, boards: Boards, which: jax.Array) -> Boards:
        return symmetry.turn_boards(boards, which)

    def resume(self, setup: jax.Array, komi: jax.Array) -> Boards:
        return rules.from_stones(setup, jnp.ones_like(komi), komi)

    def before_move(self, boards: Boards, colours: jax.Array) -> Boards:
        return boards._replace(
            to_play=colours,
            ko=jnp.where(colours == boards.to_play, boards.ko, rules.NONE),
            # A record may go on after two passes, and past our limit of moves.
            passes=jnp.minimum(boards.passes, 1),
            moves=jnp.zeros_like(boards.moves),
        )

    def record(self, moves: Moves) -> Record:
        return Record.of(moves, self.komi, [0] * self.size**2)

    def table(self) -> GoTable:
        return GoTable(Board(self.size), self.komi)

    def observation(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            "stones": jax.ShapeDtypeStruct(self.shape, jnp.int8),
            "to_play": jax.ShapeDtypeStruct((), jnp.int8),
            "komi": jax.ShapeDtypeStruct((), jnp.float32),
            "ko": jax.ShapeDtypeStruct((), jnp.int32),
            "last_move": jax.ShapeDtypeStruct((), jnp.int32),
        }

    def read(self, seen: dict[str, Any]) -> tuple[Boards, jax.Array]:
        stones = jnp.reshape(seen["stones"], (-1, self.size**2))
        given = (jnp.asarray(seen[name]) for name in ("to_play", "komi", "ko", "last_move"))
        return rules.from_stones(stones, *given), jnp.asarray(True)
