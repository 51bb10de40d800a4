"""A `Game` of one position, made into a game of many."""

import json
from copy import deepcopy
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.errors import InputError
from sparring.games.game import Game, State
from sparring.games.notation import Notation
from sparring.games.record import Record
from sparring.games.rules import Rules, select
from sparring.games.table import IllegalMoveError, Table

_DESCRIPTION = """\
The game `{name}`, with {actions} actions. The observation `moves` holds the actions so far, then
-1 up to its length. The action is legal, or -1 if those moves are not, or the game is over.
"""
_ACTION = jax.ShapeDtypeStruct((), jnp.int32)
_DECISIVE = 1e6  # A result outranks any lead.


class Boards(NamedTuple):
    states: State  # [B, ...]
    to_play: jax.Array  # [B] int8
    over: jax.Array  # [B]
    moves: jax.Array  # [B] int16
    view: jax.Array | None = None  # [B], the symmetry through which each is seen


def construct(name: str, kind: Any, options: dict[str, Any]) -> Game:
    if not (isinstance(kind, type) and issubclass(kind, Game)):
        raise InputError(f"env.name: {name} must be a subclass of sparring.api.Game.")
    try:
        return kind(**deepcopy(options))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"env.name: {name} cannot be made with the options {options}: {error}."
        ) from error


@cache
def vectorized(name: str, kind: Any, options: str) -> "Vectorized":
    return Vectorized(name, construct(name, kind, json.loads(options)))


class Vectorized(Rules):
    def __init__(self, name: str, game: Game) -> None:
        self.name, self.game = name, game
        self.notation, self.actions_per_point = Notation(name, game.sides), game.actions_per_point

    @cached_property
    def _shapes(self) -> tuple[Any, Any]:
        game = self.game
        return jax.eval_shape(lambda: (game.observe(state := self._first()), game.legal(state)))

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return self._shapes[0].shape[:2]

    @property
    def actions(self) -> int:  # type: ignore[override]
        return self._shapes[1].shape[0]

    @property
    def description(self) -> str:  # type: ignore[override]
        return _DESCRIPTION.format(name=self.name, actions=self.actions)

    def _first(self) -> State:
        return jax.tree.map(
            lambda x, kept: jnp.asarray(x, kept.dtype), self.game.start(), self._kept
        )

    @cached_property
    def _kept(self) -> State:
        """The types in which states are kept: those of `start()`, widened to what `play()` gives.

        A game that cannot be played in the wider ones keeps those of `start()`, and the conformance
        check refuses it if they change a value.
        """
        game = self.game

        def widest(*leaves: Any) -> jax.ShapeDtypeStruct:
            types = {leaf.dtype for leaf in leaves}
            dtype = types.pop() if len(types) == 1 else jnp.result_type(*types)
            return jax.ShapeDtypeStruct(leaves[0].shape, dtype)

        def widened(state: State) -> State:
            return jax.tree.map(widest, state, jax.eval_shape(game.play, state, _ACTION))

        state = first = jax.tree.map(widest, jax.eval_shape(game.start))
        if jax.tree.leaves(wider := widened(first)) == jax.tree.leaves(first):
            return first
        try:
            while jax.tree.leaves(wider) != jax.tree.leaves(state):
                state, wider = wider, widened(wider)
            readers = (
                game.legal,
                game.observe,
                game.to_play,
                game.outcome,
                game.lead,
                game.ownership,
            )
            legal, *_ = jax.eval_shape(lambda one: [read(one) for read in readers], state)
        except (TypeError, ValueError, IndexError):  # Such as a float that is used as an index.
            return first
        return state if legal.dtype == bool else first

    def _boards(self, states: State, moves: jax.Array) -> Boards:
        to_play = 1 - 2 * jax.vmap(self.game.to_play)(states).astype(jnp.int8)
        return Boards(states, to_play, self._ended(states) | (moves >= self.game.max_moves), moves)

    def _ended(self, states: State) -> jax.Array:
        return ~jax.vmap(self.game.legal)(states).any(axis=1)

    @partial(jax.jit, static_argnums=0)
    def _one_at_the_start(self) -> Boards:
        return self._boards(jax.tree.map(lambda x: x[None], self._first()), jnp.zeros(1, jnp.int16))

    def start(self, count: int) -> Boards:
        one = self._one_at_the_start()
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape[1:])), one)

    def legal(self, boards: Boards) -> jax.Array:
        legal = jax.vmap(self.game.legal)(boards.states) | boards.over[:, None]
        if boards.view is None:
            return legal
        return jnp.take_along_axis(legal, jnp.asarray(self.symmetries()[1])[boards.view], axis=1)

    @partial(jax.jit, static_argnums=0)  # Traced once for self-play and its search.
    def play(self, boards: Boards, actions: jax.Array) -> Boards:
        after = jax.vmap(self.game.play)(boards.states, actions.astype(jnp.int32))
        after = jax.tree.map(lambda new, old: new.astype(old.dtype), after, boards.states)
        return select(boards.over, boards, self._boards(after, boards.moves + 1))

    def margin(self, boards: Boards, wanted: jax.Array) -> jax.Array:
        outcome = jax.vmap(self.game.outcome)(boards.states).astype(jnp.float32)
        return jnp.where(self._ended(boards.states), outcome, 0.0)

    def preferences(self, player: str, boards: Boards) -> jax.Array:
        if player != "greedy":
            return jnp.zeros(self.legal(boards).shape)
        after = self.children(boards)
        lead = jax.vmap(self.game.lead)(after.states)
        worth = jnp.where(after.over, _DECISIVE * self.margin(after, after.over), lead)
        return worth.reshape(-1, self.actions) * boards.to_play[:, None]

    def planes(self, boards: Boards, detailed: bool) -> jax.Array:
        seen = self.observe(boards)
        if boards.view is not None:
            points = jnp.asarray(self.symmetries()[0])[boards.view, :, None]
            flat = seen.reshape(*points.shape[:2], -1)
            seen = jnp.take_along_axis(flat, points, axis=1).reshape(seen.shape)
        return with_extent(seen)

    def observe(self, boards: Boards) -> jax.Array:  # [B, rows, columns, C]
        return jax.vmap(self.game.observe)(boards.states).astype(jnp.float32)

    def ownership(self, boards: Boards) -> jax.Array:
        owners = jax.vmap(self.game.ownership)(boards.states)
        count = len(boards.over)
        return (jnp.zeros((count, 0)) if owners is None else owners.reshape(count, -1)).astype(
            jnp.int8
        )

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        same = np.arange(np.prod(self.shape)), np.arange(self.actions)
        points, actions = zip(same, *self.game.symmetries(), strict=True)
        return np.stack([np.ravel(each) for each in points]), np.stack(actions)

    def turn(self, boards: Boards, which: Any) -> Boards:
        return boards._replace(view=which)

    def table(self) -> Table:
        return _Table(self)

    def observation(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {"moves": jax.ShapeDtypeStruct((self.game.max_moves,), jnp.int32)}

    def read(self, seen: dict[str, Any]) -> tuple[Boards, jax.Array]:
        moves = jnp.asarray(seen["moves"], jnp.int32)
        lengths = jnp.cumprod(moves != -1, axis=1).sum(axis=1)

        def ply(number: jax.Array, so_far: tuple[Boards, jax.Array]) -> tuple[Boards, jax.Array]:
            (boards, sound), actions, made = so_far, moves[:, number], number < lengths
            allowed = (self.legal(boards) & (jnp.arange(self.actions) == actions[:, None])).any(1)
            return select(made & allowed, self.play(boards, actions), boards), sound & (
                allowed | ~made
            )

        start = self.start(moves.shape[0]), (moves != -1).sum(axis=1) == lengths
        boards, sound = jax.lax.fori_loop(0, lengths.max(), ply, start)
        return boards, sound & ~boards.over


def with_extent(seen: jax.Array) -> jax.Array:  # [B, rows, columns, C] -> [rows, columns, B, C + 1]
    """A plane of ones shows where the padding, and so the edge, is."""
    return jnp.moveaxis(jnp.concatenate([seen, jnp.ones_like(seen[..., :1])], axis=-1), 0, 2)


class _Table(Table):
    def __init__(self, rules: Vectorized) -> None:
        super().__init__(rules.start(1), rules.notation)
        self._rules = rules

    @property
    def _state(self) -> State:
        return jax.tree.map(lambda leaf: leaf[0], self.positions[-1].states)

    @property
    def is_over(self) -> bool:
        return bool(self.positions[-1].over[0])

    @property
    def to_play(self) -> int:
        return int(self.positions[-1].to_play[0])

    def after(self, colour: int, action: int) -> Boards:
        if action not in self._legal():
            raise IllegalMoveError("the rules do not allow it here")
        return self._rules.play(self.positions[-1], np.array([action], np.int32))

    def _legal(self) -> list[int]:
        return np.flatnonzero(self._rules.game.legal(self._state)).tolist()

    def counted(self) -> Record:
        margin = self._rules.margin(self.positions[-1], self.positions[-1].over)
        return Record.of(self.moves).counted(float(margin[0]))

    def observation(self, colour: int) -> dict[str, Any]:
        unplayed = [-1] * (self._rules.game.max_moves - len(self.moves))
        return {"moves": [action for _, action in self.moves] + unplayed}

    def diagram(self) -> str:
        return self._rules.game.draw(self._state)

    def name(self, action: int) -> str:
        return self._rules.game.name(self._state, action)

    def parse(self, text: str) -> int | None:
        return next((each for each in self._legal() if self.name(each).lower() == text), None)

    def instructions(self) -> str:
        side = self.notation.side(self.to_play)
        return f"{side} can play: {' '.join(map(self.name, self._legal()))}."
