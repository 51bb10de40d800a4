"""The one retry policy: pauses that double, with jitter, until a count or a time is spent."""

import math
from collections.abc import Callable

import tenacity


def retrying(
    transient: Callable[[BaseException], bool],
    *,
    attempts: float = math.inf,
    seconds: float = math.inf,
    first_pause: float = 0.5,
    longest_pause: float = 15,
    on_retry: Callable[[BaseException], None] = lambda error: None,
) -> tenacity.Retrying:
    """`retrying(...)(function, *arguments)` gives the result, or raises the last error.

    `on_retry` is told of each error that is about to be retried, and may raise to end the tries.
    """

    def before_pause(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            on_retry(error)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(transient),
        stop=lambda state: (
            state.attempt_number >= attempts or (state.seconds_since_start or 0) >= seconds
        ),
        wait=tenacity.wait_exponential(first_pause, longest_pause)
        + tenacity.wait_random(0, first_pause / 2),
        before_sleep=before_pause,
        reraise=True,
    )
