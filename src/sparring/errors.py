"""The failures that Sparring explains to its user, without a traceback."""


class SparringError(Exception):
    """A failure whose message names the cause and, where there is one, the way out."""

    exit_code = 1


class InputError(SparringError):
    """The user's recipe, argument, reference or data cannot be used."""

    exit_code = 2


class StoreError(SparringError):
    """The store could not be read or written."""


class CorruptError(StoreError):
    """A stored object does not match its checksum, or is missing."""


class ConflictError(SparringError):
    """Another run, or a person, changed the line first."""


class TerminatedError(SparringError):
    """The step was told to stop; what it had saved is kept for the next run."""


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for an optional dependency that is not installed."""
    return InputError(
        f"{feature} needs the '{extra}' extra. In Sparring's checkout, run: "
        f"pip install '.[{extra}]'"
    )
