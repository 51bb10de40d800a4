"""The key `code`: a folder as the user writes it, and a hash once the folder is stored."""

import pkgutil
import re
from collections.abc import Callable
from typing import Any

from sparring.common.errors import InputError

STORED = "sha256:"
IN_A_MODULE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
"""As in `rules:order_the_mean` and `my.methods:Reinforce`."""


def is_stored(code: str) -> bool:
    return re.fullmatch(f"{STORED}[0-9a-f]{{64}}", code) is not None


def find_rule(name: str) -> Callable[..., Any]:
    """The function that the key `baseline` names."""
    try:
        rule: Callable[..., Any] = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"baseline: {name} cannot be loaded: {type(error).__name__}: {error}. "
            "Put its module beside the recipe, or set `code` to its folder."
        ) from error
    if isinstance(rule, type) or not callable(rule):
        raise InputError(f"baseline: {name} must be a function from an observation to an action.")
    return rule
