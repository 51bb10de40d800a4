"""Tells the author of a `Game` what is wrong with it, by its shapes and by random games."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.errors import InputError
from sparring.games.game import Game, State
from sparring.games.vectorized import Boards, Vectorized

_GAMES = 64
_MOST = np.iinfo(np.int16).max


class _BrokenError(Exception):
    pass


def check_game(name: str, game: Game) -> None:
    try:
        _check_shapes(game)
        rules = Vectorized(name, game)
        _check_start(game)
        _check_symmetries(rules)
        _check_random_games(rules)
    except _BrokenError as error:
        raise InputError(f"The game {name} does not conform: {error}.") from error


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _BrokenError(problem)


def _tried(method: Callable[..., Any], call: Callable[[], Any], hint: str = "") -> Any:
    try:
        return call()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise _BrokenError(
            f"{method.__name__}() raised {type(error).__name__}: {cause}{hint}"
        ) from error


def _traced(method: Callable[..., Any], *arguments: Any) -> Any:
    hint = ". It is compiled: use jax.numpy, and jnp.where in place of `if`"
    return _tried(method, lambda: jax.eval_shape(method, *arguments), hint)


def _has_shape(found: Any, shape: tuple[int, ...]) -> bool:
    return getattr(found, "shape", None) == shape


def _check_shapes(game: Game) -> None:
    for method in (game.start, game.play):
        _require(
            not {"key", "rng"} & set(inspect.signature(method).parameters),
            f"{method.__name__}() takes a random key. Search here cannot handle a game with chance",
        )
    _require(
        not {"player", "player_id"} & set(inspect.signature(game.observe).parameters),
        "observe() takes a player. Search here cannot handle a game with hidden information",
    )
    state = _traced(game.start)
    after = _traced(game.play, state, jnp.int32(0))
    before, after = (jax.tree.map(lambda leaf: leaf.shape, each) for each in (state, after))
    _require(before == after, f"play() gives the shapes {after}, and start() {before}")
    legal, seen = _traced(game.legal, state), _traced(game.observe, state)
    _require(
        getattr(legal, "ndim", 0) == 1 and legal.dtype == bool,
        f"legal() must give one truth value for each action, not {legal}",
    )
    _require(
        getattr(seen, "ndim", 0) == 3, f"observe() must give [rows, columns, planes], not {seen}"
    )
    for scalar in (game.to_play, game.outcome, game.lead):
        _require(
            _has_shape(_traced(scalar, state), ()), f"{scalar.__name__}() must give one number"
        )
    owners = _traced(game.ownership, state)
    _require(
        owners is None or _has_shape(owners, seen.shape[:2]),
        f"ownership() must have the observation's rows and columns, {seen.shape[:2]}",
    )
    _require(
        0 <= game.actions_per_point * seen.shape[0] * seen.shape[1] <= legal.size,
        f"actions_per_point is {game.actions_per_point}, but there are only {legal.size} actions",
    )
    _require(
        legal.size <= _MOST and 0 < game.max_moves <= _MOST,
        f"the actions, and max_moves, must number from 1 to {_MOST}",
    )


def _check_start(game: Game) -> None:
    for path, leaf in jax.tree.leaves_with_path(_tried(game.start, game.start)):
        if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "iu":
            _require_kept("start", path, leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))


def _require_kept(method: str, path: Any, given: Any, dtype: Any) -> None:
    changed = np.asarray(given)[given != given.astype(dtype)]
    _require(
        not changed.size,
        f"{method}() gives {changed[:1].tolist()} as {given.dtype} in "
        f"state{jax.tree_util.keystr(path)}, which is kept as {dtype}. Let start() and play() "
        "give one type, of at most 32 bits, that holds every value",
    )


def _check_symmetries(rules: Vectorized) -> None:
    sizes = np.prod(rules.shape), rules.actions
    for number, symmetry in enumerate(_tried(rules.game.symmetries, rules.game.symmetries)):
        _require(
            [np.sort(part, axis=None).tolist() for part in symmetry]
            == [[*range(n)] for n in sizes],
            f"symmetry {number} must be a pair that lists each of the {sizes[0]} points once, and "
            f"each of the {sizes[1]} actions",
        )


def _check_random_games(rules: Vectorized) -> None:
    """Each game has a twin, which makes the same moves under one of the symmetries."""
    game, random = rules.game, np.random.default_rng(0)
    sources = rules.symmetries()[1]
    view = np.arange(_GAMES) % len(sources)

    @jax.jit
    def look(boards: Boards) -> tuple[jax.Array, ...]:
        player = jax.vmap(game.to_play)(boards.states)
        planes, margin = rules.planes(boards, False), rules.margin(boards, boards.over)
        return jnp.moveaxis(planes, 2, 0), rules.legal(boards), player, boards.over, margin

    boards = twins = rules.start(_GAMES)
    play, given = (
        jax.jit(jax.vmap(game.play)),
        jax.eval_shape(jax.vmap(game.play), boards.states, view),
    )
    types = [leaf.dtype for leaf in jax.tree.leaves(boards.states)]
    is_cast = types != [leaf.dtype for leaf in jax.tree.leaves(given)]
    same, players, first = np.zeros_like(view), set(), None
    for ply in range(game.max_moves + 1):
        seen = planes, legal, player, over, margin = jax.device_get(look(rules.turn(boards, same)))
        first = planes if first is None else first
        _require(ply or not over[0], "no move is legal at the start")
        _require(ply or not player[0], "to_play() must give 0 at the start")
        players |= set(player[~over].tolist())
        _require(players <= {0, 1}, f"to_play() must give 0 or 1, not {max(players, key=abs)}")
        _require(np.isfinite(planes).all(), f"observe() is not finite after {ply} moves")
        turned = jax.device_get(look(rules.turn(twins, view)))
        for ours, theirs in zip(seen, turned, strict=True):
            wrong = view[(ours != theirs).reshape(_GAMES, -1).any(axis=1)]
            _require(not wrong.size, f"symmetry {wrong.min(initial=99) - 1} fails at move {ply}")
        if ply < 2 and not over[0]:
            _check_text(game, jax.tree.map(lambda leaf: leaf[0], boards.states), legal[0])
        if over.all():
            break
        actions = (legal * (1 + random.random(legal.shape))).argmax(axis=1)
        if is_cast:
            after = jax.tree.leaves_with_path(jax.device_get(play(boards.states, actions)))
            for (path, leaf), dtype in zip(after, types, strict=True):
                _require_kept("play", path, leaf[~over], dtype)
        boards, twins = rules.play(boards, actions), rules.play(twins, sources[view, actions])
    _require(np.isin(margin, [-1, 0, 1]).all(), f"outcome() must give 1, 0 or -1, not {margin[:4]}")
    owners = jax.jit(jax.vmap(game.ownership))(boards.states)
    _require(
        owners is None or np.isin(owners, [-1, 0, 1]).all(), "ownership() must give 1, 0 or -1"
    )
    _require(players == {0, 1}, f"player 1 never moved in {_GAMES} random games")
    _require((planes != first).any(), "observe() gives the same for every position")
    _require(
        margin.any(),
        f"none of {_GAMES} random games was won, so nothing can be learnt. Check that legal() is "
        f"all false at the end, outcome(), and max_moves ({game.max_moves})",
    )


def _check_text(game: Game, state: State, legal: np.ndarray) -> None:
    _require(isinstance(_tried(game.draw, lambda: game.draw(state)), str), "draw() must give text")
    moves = np.flatnonzero(legal).tolist()
    names = _tried(game.name, lambda: {game.name(state, action).lower() for action in moves})
    _require(len(names) == len(moves), "name() gives two legal moves the same name")
