"""Users' text in a pod's variables and arguments."""

import re

EMPTY = "SPARRING_EMPTY"
"""A variable without a value, which the pod must define before any that holds a `literal`."""


def literal(text: str) -> str:
    """Hides `$$` and `$(` from the kubelet, and `{{` from Argo, which has no escape for it.

    The braces are parted by an empty variable, which the kubelet expands after Argo's turn.
    """
    return re.sub(r"\{(?=\{)", f"{{$({EMPTY})", re.sub(r"\$(?=[$(])", "$$", text))


def plain(text: str) -> str:
    """The text of a `literal`, as the pod gets it."""
    return re.sub(rf"\$(\$)|\$\({EMPTY}\)", r"\1", text)
