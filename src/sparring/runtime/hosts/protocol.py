"""What a launcher and its workers agree on: environment variables, exit codes and messages."""

import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from sparring.common.errors import InputError, SparringError, TerminatedError
from sparring.runtime.processes import how_it_ended

COORDINATOR = "JAX_COORDINATOR_ADDRESS"
COUNT = "JAX_NUM_PROCESSES"
INDEX = "JAX_PROCESS_ID"
TERMINATION_MESSAGE = "SPARRING_TERMINATION_MESSAGE"
"""The file in which a worker says why it failed: on a cluster, the pod's termination message."""
LAUNCHER = "SPARRING_LAUNCHER_PID"
"""Set for local workers alone."""

LEADS = "This worker is JAX process 0: it writes the metrics and manifests."
"""By this line of its log, the launcher finds the pod whose log is worth relaying."""

SAVE_SECONDS = 120
"""How long a worker that was told to stop has before it is killed."""

CRASHED = 1
BAD_INPUT = 2
FAILED = 3
"""A failure that Sparring explained, such as a non-finite loss. A restart would meet it again."""
ABANDONED = 4
TERMINATED = 128 + signal.SIGTERM

_LOST_A_PEER = re.compile(
    r"\bgloo\b|\bnccl|coordination ?service|connection (reset|closed|refused)", re.IGNORECASE
)


class Exit(NamedTuple):
    """How a worker ended."""

    worker: int
    code: int
    message: str

    @property
    def lost_a_peer(self) -> bool:
        """It ended as the peers of a dead worker do: a collective broke, or JAX aborted it."""
        return self.code == 128 + signal.SIGABRT or bool(_LOST_A_PEER.search(self.message))

    def describe(self) -> str:
        if "RESOURCE_EXHAUSTED" in self.message:
            return f"{self.message.strip()} Raise train.accumulate or lower train.batch_size."
        if self.message.strip():
            return self.message.strip()
        code = 128 - self.code if self.code - 128 in signal.valid_signals() else self.code
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else "; its log is above"
        return f"it {how_it_ended(code)}{hint}."


def root_cause(exits: Sequence[Exit]) -> SparringError:
    """The error for failed workers, given in the order in which they ended.

    A worker that dies takes its peers with it, and all they can say is that a connection broke.
    They may well be seen to end first, so the order only decides between equal ranks.
    """

    def rank(ended: Exit) -> int:
        if ended.code in (BAD_INPUT, FAILED):
            return 0
        if ended.code in (ABANDONED, TERMINATED, 128 + signal.SIGKILL):
            return 1
        return 3 if ended.lost_a_peer else 2

    first = min(exits, key=rank)
    if first.code in (ABANDONED, TERMINATED):
        return TerminatedError(f"Worker {first.worker} stopped: {first.describe()}")
    kind = InputError if first.code == BAD_INPUT else SparringError
    return kind(f"Worker {first.worker} failed: {first.describe()}")
