"""What a checkpoint holds."""

from typing import Any, NamedTuple

Tree = Any
"""Arrays nested in dicts, lists, tuples and named tuples."""


class State(NamedTuple):
    """All that a checkpoint holds, and that an update changes."""

    params: Tree
    """All that the policy needs, as nested dicts of arrays. `params_sha256` is its hash."""
    opt_state: Tree
    """The optimiser's state."""
    extra: Tree = None
    """Whatever else goes on across generations, such as learned hyper-parameters."""
