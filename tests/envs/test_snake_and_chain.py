import subprocess
import sys

import jax
import numpy as np
import pytest

from sparring.envs.discounting_chain.environment import DiscountingChain
from sparring.envs.snake.environment import Snake
from sparring.methods.metagradient.batches import Trajectories
from sparring.methods.metagradient.losses import Losses
from tests.support.metagradient import method_of

UP, RIGHT, DOWN, LEFT = range(4)
BODY, HEAD, TAIL, FRUIT, ORDER = range(5)


@pytest.fixture(scope="module")
def chains():
    """One episode of each chain; the later actions are random."""
    copies = DiscountingChain().open(5)
    actions = np.random.default_rng(0).integers(5, size=(100, 5), dtype=np.int32)
    actions[0] = range(5)
    first = copies.reset(range(5))
    steps = jax.tree.map(lambda *leaves: np.stack(leaves), *map(copies.step, actions))
    seen = np.concatenate([first[None], steps.observation[:-1]])
    return Trajectories(
        seen, actions, steps.reward, steps.terminated, steps.truncated, steps.final_observation, {}
    )


def test_each_chain_pays_once_on_its_step(chains):
    expected = np.zeros((100, 5))
    expected[[0, 2, 9, 29, 99], range(5)] = [1, 1, 1, 1.1, 1]
    np.testing.assert_allclose(chains.reward, expected)
    np.testing.assert_array_equal(chains.terminated.nonzero()[0], [99] * 5)
    np.testing.assert_allclose(chains.observation[[0, 1, 50], 3], [[-1, 0], [3, 0.01], [3, 0.5]])


@pytest.mark.parametrize(("discount", "best"), [(0, 0), (0.9, 0), (0.9967, 0), (0.9968, 3), (1, 3)])
def test_the_closed_form_is_the_discounted_return(chains, discount, best):
    returns = np.zeros((101, 5))
    for t in reversed(range(100)):
        returns[t] = chains.reward[t] + discount * returns[t + 1]
    assert returns[0].argmax() == best
    choice = np.array([0.1, 0.2, 0.3, 0.25, 0.15])
    returns[0] = returns[0] @ choice
    exact = jax.jit(DiscountingChain().exact_value)(chains.observation, choice, float(discount))
    np.testing.assert_allclose(exact, returns[:100], atol=1e-5)


@pytest.mark.parametrize("outer_critic", ["true", "false"])
def test_the_expected_outer_advantage_is_zero_only_with_the_outer_critic(chains, outer_critic):
    # The mean is reported before normalisation, which would make it zero in both cases.
    settings = f"meta={{outer_critic: {outer_critic}, outer: {{normalize_advantages: true}}}}"
    method = method_of("meta-chain", settings)
    uniform = {"actor": {"output": {"kernel": np.zeros((2, 5)), "bias": np.zeros(5)}}}
    _, metrics = jax.jit(Losses(method.recipe, method.agent).outer)(uniform, chains, 0.95)
    # Undiscounted TD errors add up to the return less the value of the start.
    lost = np.mean([1, 1, 1, 1.1, 1] * (1 - 0.95 ** np.array([0, 2, 9, 29, 99])))
    expected = 0 if outer_critic == "true" else lost
    assert 100 * float(metrics["outer_advantage"]) == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def snake():
    return Snake(6, 500)


def head_of(grid):
    return tuple(np.argwhere(grid[..., HEAD])[0])


def along_a_tour(row, column):
    """A cycle through all 36 cells: to and fro downwards, and back up the first column."""
    if column == 0:
        return UP if row else RIGHT
    if row % 2 == 0:
        return RIGHT if column < 5 else DOWN
    return LEFT if column > 1 or row == 5 else DOWN


def episode(snake, seed, choose):
    copies = snake.open(1)
    grids, steps = [copies.reset([seed])[0]], []
    while not (steps and steps[-1].terminated[0]):
        steps.append(copies.step(np.int32([choose(*head_of(grids[-1]))])))
        grids.append(steps[-1].final_observation[0])
        assert not steps[-1].truncated[0]
    return np.array(grids), np.array([step.reward[0] for step in steps])


def test_a_tour_fills_the_board_for_a_return_of_35(snake):
    grids, rewards = episode(snake, 0, along_a_tour)
    assert (grids.shape[1:], rewards.sum()) == ((6, 6, 5), 35)
    lengths = grids[..., BODY].sum((1, 2))
    np.testing.assert_array_equal(lengths, np.cumsum([1, *rewards]))
    assert not (grids[:-1, ..., BODY] * grids[:-1, ..., FRUIT]).any()
    for grid, length in zip(grids, lengths, strict=True):
        places = np.round(grid[..., ORDER] * length)
        assert sorted(places[places > 0]) == list(range(1, int(length) + 1))
        np.testing.assert_array_equal(grid[..., TAIL], places == 1)
        np.testing.assert_array_equal(grid[..., HEAD], places == length)


def test_a_wall_and_the_time_limit_are_true_ends(snake):
    grids, rewards = episode(snake, 0, lambda row, column: UP)
    assert len(rewards) == head_of(grids[0])[0] + 1
    _, rewards = episode(snake, 0, lambda row, column: LEFT if column % 2 else RIGHT)
    assert len(rewards) == 500


def test_the_text_and_the_picture_show_the_observation(snake):
    copies = snake.open(1)
    grid = copies.reset([0])[0]
    letters = np.array([row.split() for row in copies.text().splitlines()])
    np.testing.assert_array_equal(letters == "@", grid[..., HEAD])
    np.testing.assert_array_equal(letters == "*", grid[..., FRUIT])
    np.testing.assert_array_equal((copies.picture() < 200).any(-1), letters != ".")


def test_importing_jumanji_reaches_no_network():
    script = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os._exit(3)
sys.addaudithook(watch)
from sparring.envs.snake.environment import Snake
Snake(6, 500)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
