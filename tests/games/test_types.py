"""A game's state keeps its values, whichever types `start` and `play` give."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.api import Game
from sparring.common.errors import InputError
from sparring.games.conformance import check_game
from sparring.games.vectorized import Vectorized


class Cards(Game):
    """The players take cards in turn, and the larger sum wins."""

    max_moves = 4

    def __init__(self, values, dtype):
        self.values, self.dtype = values, dtype

    def start(self):
        return {"left": jnp.ones(4, bool), "points": np.zeros(2, self.dtype)}

    def to_play(self, state):
        return state["left"].sum() % 2

    def legal(self, state):
        return state["left"]

    def play(self, state, action):
        gain = jnp.array(self.values)[action] * (jnp.arange(2) == self.to_play(state))
        return {"left": state["left"].at[action].set(False), "points": state["points"] + gain}

    def observe(self, state):
        return state["left"].reshape(2, 2, 1)

    def outcome(self, state):
        return jnp.where(state["points"][0] > state["points"][1], 1, -1)


class Indexed(Cards):
    """Cannot be played once its points are floats."""

    def lead(self, state):
        return jnp.arange(9.0)[state["points"][0]]


@pytest.mark.parametrize(
    ("values", "dtype"), [([0.5, 0.75, 1, 1.5], "int32"), ([1, 20, 100, 120], "int8")]
)
def test_results_are_those_of_the_game_as_it_is_written(values, dtype):
    rules, orders = Vectorized("cards", Cards(values, dtype)), [*itertools.permutations(range(4))]
    boards = rules.start(len(orders))
    for actions in np.transpose(orders):
        boards = rules.play(boards, actions)
    leads = np.array(values)[orders] @ [1, -1, 1, -1]
    assert jax.jit(rules.margin)(boards, boards.over).tolist() == np.sign(leads).tolist()


def test_a_game_that_needs_the_narrow_type_is_refused_only_if_that_changes_a_value():
    check_game("cards", Indexed([1.0, 2.0, 3.0, 5.0], "int32"))
    with pytest.raises(InputError, match=r"gives \[0.5\] as float32 in state\['points'\].*int32"):
        check_game("cards", Indexed([0.5, 2.0, 3.0, 5.0], "int32"))


def test_a_start_beyond_32_bits_is_refused():
    class Wide(Cards):
        def start(self):
            return super().start() | {"points": np.int64([2**40, 0])}

    with pytest.raises(InputError, match=r"start\(\) gives \[1099511627776\] as int64"):
        check_game("cards", Wide([1, 2, 3, 5], "int32"))
