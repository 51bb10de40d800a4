"""Reads the docstrings that follow fields from the source, since Python drops them."""

import ast
import inspect
import itertools
import sys
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

FIELDS_HEADING = "\n\nFields:\n"

_parse = cache(ast.parse)


def definitions(module: str) -> list[ast.stmt]:
    """The statements of a module that has been imported."""
    try:
        return _parse(inspect.getsource(sys.modules[module])).body
    except (OSError, TypeError, KeyError):  # A plug-in may come without its source.
        return []


@cache
def class_body(cls: type) -> list[ast.stmt]:
    body = definitions(cls.__module__)
    for name in cls.__qualname__.replace(".<locals>", "").split("."):
        body = next((vars(node)["body"] for node in body if vars(node).get("name") == name), [])
    return body


def assignments(body: Sequence[ast.stmt]) -> dict[str, tuple[ast.stmt, str]]:
    """Each public field's statement and docstring, with those that `__init__` documents."""
    found: dict[str, tuple[ast.stmt, str]] = {}
    for node, after in itertools.zip_longest(body, body[1:]):
        match after:
            case ast.Expr(ast.Constant(str(text))):
                text = " ".join(text.split())
            case _:
                text = ""
        match node:
            case ast.AnnAssign(target) | ast.Assign([target]):
                found[ast.unparse(target).removeprefix("self.")] = node, text
            case ast.FunctionDef("__init__"):
                found |= {name: pair for name, pair in assignments(node.body).items() if pair[1]}
    return {name: pair for name, pair in found.items() if name.isidentifier() and name[0] != "_"}


@cache
def docstrings(cls: type) -> dict[str, str]:
    """The docstrings of a class's fields. One that is overridden without any keeps its parent's."""
    return {
        name: text
        for each in reversed(cls.__mro__)
        if not each.__module__.startswith(("pydantic.", "typing", "abc", "builtins"))
        for name, (_, text) in assignments(class_body(each)).items()
        if text
    }


@cache
def public(module: str, name: str) -> Any:
    """Imports a public name, and completes its docstring so that `help` explains its fields."""
    __import__(module)
    found = getattr(sys.modules[module], name)
    if isinstance(found, type) and (fields := docstrings(found)):
        lines = (
            textwrap.fill(f"{field}: {text}", 88, initial_indent="  ", subsequent_indent=" " * 6)
            for field, text in fields.items()
        )
        found.__doc__ = inspect.cleandoc(found.__doc__ or "") + FIELDS_HEADING + "\n".join(lines)
        for field in fields.keys() & getattr(found, "_fields", ()):
            getattr(found, field).__doc__ = fields[field]
    elif alias := assignments(definitions(module)).get(name):
        found.__doc__ = alias[1]
    return found
