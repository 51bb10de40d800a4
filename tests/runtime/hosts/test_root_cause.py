"""Which worker a failure is laid to, in whatever order the workers were seen to end."""

import signal
from itertools import permutations

import pytest

from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.protocol import Exit, root_cause

STRANDED = [
    Exit(0, protocol.CRASHED, "JaxRuntimeError: UNKNOWN: Gloo AllGather failed: Read error"),
    Exit(2, protocol.CRASHED, "JaxRuntimeError: INTERNAL: ncclAllReduce failed"),
    Exit(3, 128 + signal.SIGABRT, ""),
]


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        (protocol.CRASHED, "ZeroDivisionError: no games", "failed: ZeroDivisionError: no games"),
        (protocol.CRASHED, "RESOURCE_EXHAUSTED.", "failed: RESOURCE_EXHAUSTED. Raise train.accum"),
        (protocol.FAILED, "the store: connection refused", "failed: the store"),
        (protocol.TERMINATED, "saved at step 12.", "stopped: saved at step 12."),
        (128 + signal.SIGKILL, "", "failed: it was killed"),
        (128 + signal.SIGSEGV, "", "failed: it was killed by SIGSEGV"),
    ],
)
def test_the_cause_is_blamed_and_not_those_that_it_strands(code, message, cause):
    for order in permutations([Exit(1, code, message), *STRANDED]):
        assert str(root_cause(order)).startswith(f"Worker 1 {cause}")


def test_of_workers_that_all_lost_their_peers_the_first_is_named():
    assert str(root_cause(STRANDED)).startswith("Worker 0 failed: JaxRuntimeError")
