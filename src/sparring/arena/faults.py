"""A fault of the referee, as opposed to one of a contestant."""

from sparring.common.errors import SparringError


class RefereeError(SparringError):
    """The referee can score no checkpoint. The challenger is not to blame, and waits."""
