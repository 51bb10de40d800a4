"""Finding the folder of the user's code."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sparring.common.errors import InputError
from sparring.recipe.code import is_stored
from sparring.recipe.loading.nodes import Node
from sparring.recipe.schema import OPERATIONAL

_MODULE = re.compile(r"(\w+)(?:\.\w+)*:[^\s/]\S*")
"""As in `my_env:Corridor-v0` and `my.wrappers:Delay`."""


def with_code(root: Node, folder: Path) -> Node:
    """Checks `code`. If that is not set, it becomes the folder with code that the recipe names."""
    if code := root.find("code"):
        text = code.value
        if isinstance(text, str) and not is_stored(text) and not os.path.isdir(text):  # noqa: PTH112
            raise InputError(f"{code.where}: code must be a folder on this machine, not {text}.")
        return root
    for key, section in root.value.items():
        if key in (*OPERATIONAL, "name", "description"):
            continue
        for node, in_command in _texts(section, False):
            for home in (node.origin.folder or folder, folder):
                if _has_module(home, node.value) or (in_command and _has_file(home, node.value)):
                    return root.merged(Node(os.path.realpath(home), node.origin).under(["code"]))
    return root


def _texts(node: Node, in_command: bool) -> Iterator[tuple[Node, bool]]:
    if isinstance(node.value, str):
        yield node, in_command
    elif isinstance(node.value, list):
        for item in node.value:
            yield from _texts(item, in_command)
    elif isinstance(node.value, dict):
        for key, item in node.value.items():
            yield from _texts(item, key == "command")


def _has_module(folder: Path, text: str) -> bool:
    if not (found := _MODULE.fullmatch(text)):
        return False
    package = folder / found[1]
    is_package = os.path.isdir(package) and any(package.glob("*.py"))  # noqa: PTH112
    return is_package or _has_file(folder, f"{found[1]}.py")


def _has_file(folder: Path, word: str) -> bool:
    """A command's word may be a script, or the module after `python -m`."""
    names = [word, f"{word.replace('.', '/')}.py", f"{word.replace('.', '/')}/__main__.py"]
    return any(name[:1] != "/" and os.path.isfile(folder / name) for name in names)  # noqa: PTH113
