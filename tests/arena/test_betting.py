import numpy as np
import pytest

from sparring.arena.betting import STAKES, Bet, ChangeDetector, Gain


def test_the_wealth_at_each_stake_is_the_product_of_its_factors():
    bet = Bet(least=-2).after(np.array([1.0, -2.0, 6.0]))
    assert np.exp(bet.growth) == pytest.approx((1 + STAKES / 2) * (1 - STAKES) * (1 + 3 * STAKES))
    assert Bet().wealth() == pytest.approx(1)


@pytest.mark.parametrize("start", [Bet(), Gain.within(-1, 1), ChangeDetector()])
def test_a_stored_state_goes_on_as_if_it_had_never_stopped(start):
    outcomes, state = np.random.default_rng(0).uniform(-1, 1, 90), start
    for part in np.split(outcomes, [0, 1, 40]):
        state = type(start).model_validate_json(state.after(part).model_dump_json())
    whole = start.after(outcomes)
    if isinstance(start, Gain):
        assert (*state.interval(0.05), state.mean) == pytest.approx(
            (*whole.interval(0.05), outcomes.mean())
        )
    else:
        for name, value in whole:
            assert getattr(state, name) == pytest.approx(value)


def test_a_fair_game_with_a_rare_loss_seldom_shows_a_gain_at_any_look():
    rng, shown = np.random.default_rng(1), 0
    for _ in range(200):
        bet, ever = Bet(), False
        for part in np.where(rng.random((10, 40)) < 0.1, -1, 1 / 9):
            bet = bet.after(part)
            ever |= bet.shows(0.1)
        shown += ever
    assert shown <= 20


def test_the_interval_holds_the_mean_and_narrows():
    outcomes = np.random.default_rng(2).choice([-1.0, 4.0], 20_000, p=[0.7, 0.3])
    early, late = (Gain.within(-1, 4).after(outcomes[:n]).interval(0.025) for n in (200, None))
    assert early[0] < late[0] < 0.5 < late[1] < early[1]
    assert late[1] - late[0] < 8 * outcomes.std() / np.sqrt(len(outcomes))
    assert Gain.within(-1, 4).interval(0.05) == (-1, 4)


def test_the_detector_follows_its_recursion():
    outcomes, level = np.random.default_rng(3).uniform(-1, 1, 50), np.zeros(len(STAKES))
    for outcome in outcomes:
        level = (level + 1) * (1 + STAKES * outcome)
    assert np.expm1(ChangeDetector().after(outcomes).levels) == pytest.approx(level)


def test_the_detector_finds_a_late_change_quickly():
    rng = np.random.default_rng(4)
    quiet = ChangeDetector().after(rng.uniform(-1, 1, 5000))
    assert not quiet.alarmed(1e6)
    assert quiet.after(rng.uniform(-0.5, 1, 200)).alarmed(1e6)


@pytest.mark.parametrize("outcome", [-1.01, np.nan, np.inf])
def test_an_outcome_beyond_the_bound_is_refused(outcome):
    with pytest.raises(ValueError, match="at least -1"):
        Bet().after(np.array([outcome]))
