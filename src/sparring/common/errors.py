"""The failures that Sparring explains to its user, without a traceback."""

import shlex
import sys


class SparringError(Exception):
    """A failure whose message names the cause and, where there is one, the way out."""

    exit_code = 1
    """The status with which a command exits after printing the message."""


class InputError(SparringError):
    """The user's recipe, argument, reference or data cannot be used. A command exits with 2."""

    exit_code = 2


class MissingExtraError(InputError):
    """An optional dependency is not installed here."""


class StoreError(SparringError):
    """The store could not be read or written."""


class CorruptError(StoreError):
    """A stored object does not match its checksum, or is missing."""


class ConflictError(SparringError):
    """Another run, or a person, changed the line first."""


class AbandonedError(SparringError):
    """The generation was given up, so trying its step again cannot help."""


class GaveUpError(SparringError):
    """A step has spent its own waits or restarts, which a retry of the step would multiply."""


class HungError(SparringError):
    """A step has found that its own work makes no progress. Another try may well succeed."""


class ServerError(SparringError):
    """Kubernetes or Kubeflow refused a call. `status` is None if there was no answer."""

    def __init__(self, problem: str, fix: str = "", status: int | None = None) -> None:
        super().__init__(f"{problem} {fix}".rstrip())
        self.problem, self.fix, self.status = problem, fix, status

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later. If it was a write, it may have been applied."""
        return self.status is None or self.status >= 500 or self.status == 429


class TerminatedError(SparringError):
    """The step was told to stop; what it had saved is kept for the next run."""


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for an optional dependency that is not installed."""
    return MissingExtraError(
        f"{feature} needs the '{extra}' extra. In Sparring's checkout, run: "
        f"{shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
    )
