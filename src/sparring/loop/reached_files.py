"""The files of a code folder that a setting may lead to, found without running any of them."""

import ast
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

_MODULES = (".py", ".pyx", ".so")
_NUMBER = re.compile(r"(?<![\w./-])-?\d[\d.e-]*(?![\w./-])")
"""A table may have millions, and they name nothing."""
_TEXTS = (ast.Constant, ast.JoinedStr)
_WRITERS = re.compile(r"to_(csv|json|parquet)|save(txt|z|fig)?|\w*FileHandler|basicConfig")


def reached(files: Mapping[str, tuple[bytes, bool]], text: str) -> dict[str, bytes]:
    """The files that the text may name, and those that they may name in turn.

    A Python file is given as its syntax, so that comments and layout make no difference.
    """
    names, found = _Names(), dict[str, bytes]()
    names.add_text(text)
    while new := [name for name in files if name not in found and names.match(name)]:
        for name in new:
            found[name] = files[name][0]
            if tree := _parsed(name, found[name]):
                names.add_program(tree)
                found[name] = repr([*map(_outline, ast.walk(tree))]).encode()
            elif name.endswith(_MODULES) or b"\0" not in found[name]:
                names.add_text(_NUMBER.sub("", found[name].decode(errors="replace")))
    return found


class _Names:
    """What the texts so far name. Of a path only the last part counts, which may be a pattern."""

    def __init__(self) -> None:
        self._words, self._read, self._written = set[str](), set[str](), set[str]()
        self._patterns = set[str]()

    def add_text(self, text: str) -> None:
        self._words.update(re.findall(r"\w+", text))
        self._read.update(names := _last_parts(text))
        self._patterns.update(filter(re.compile(r"^[._]|[*?]").search, _with_endings(names)))

    def add_program(self, tree: ast.Module) -> None:
        written = _written_texts(tree)
        pieces = {
            each
            for node in ast.walk(tree)
            if isinstance(node, ast.JoinedStr)
            for each in node.values
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.alias | ast.ImportFrom):
                module = node.name if isinstance(node, ast.alias) else node.module
                self._words.update((module or "").split("."))
            elif isinstance(node, _TEXTS) and node not in pieces:
                if node in written and (names := _with_endings(_last_parts(_text(node)))):
                    self._written.update(names)
                else:
                    self.add_text(_text(node))

    def match(self, name: str) -> bool:
        path = PurePosixPath(name)
        module = path.parent.name if path.stem == "__init__" else path.name.partition(".")[0]
        if path.name in self._read or (path.suffix in _MODULES and module in self._words):
            return True
        if any(fnmatchcase(path.name, each) for each in self._written):
            return False
        return not self._read.isdisjoint(path.parts[:-1]) or any(
            fnmatchcase(path.name, f"*{each}") for each in self._patterns
        )


def _last_parts(text: str) -> set[str]:
    """A blank that is filled in later becomes `*`, and `maps/*` stands for the folder."""
    text = re.sub(r"\{\w*(:[\w.]*)?\}|%\d*[sd]", "*", text)
    paths = [*re.findall(r"[\w*?./-]+", text), text[:255]]  # A name may have spaces in it.
    return {each.rstrip("*/.").rpartition("/")[2] for each in paths}


def _with_endings(names: set[str]) -> set[str]:
    return set(filter(re.compile(r"\.[^\W\d]\w*$").search, names))


def _text(node: ast.AST) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    return "*"


def _outline(node: ast.AST) -> list[object]:
    """The node without what is below it. `ast.dump` fails on formulas of many terms."""
    fields = [value for _, value in ast.iter_fields(node)]
    lists = [value if isinstance(value, list) else [value] for value in fields]
    return [type(node), *([isinstance(v, ast.AST) or repr(v) for v in own] for own in lists)]


def _parsed(name: str, content: bytes) -> ast.Module | None:
    """A Python file without its docstrings. One that is no valid Python counts as any text."""
    try:
        tree = ast.parse(content) if name.endswith(".py") else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree) if tree else ():
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                each
                for each in body
                if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
            ]
    return tree


def _written_texts(tree: ast.Module) -> set[ast.AST]:
    """The parts of the paths that a program writes to, and of variables used only there."""
    nodes = list(ast.walk(tree))
    paths = [path for node in nodes if isinstance(node, ast.Call) for path in _written_paths(node)]
    parts = {part for path in paths for part in ast.walk(path)}
    uses = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)]
    only = set(map(_called, parts)) - {_called(each) for each in uses if each not in parts} - {""}
    for node in nodes:
        if isinstance(node, ast.Assign) and _called(node.targets[0]) in only:
            parts.update(ast.walk(node.value))
    return parts


def _called(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _written_paths(call: ast.Call) -> list[ast.expr]:
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    function = _called(call.func)
    given = [*call.args, *(each.value for each in call.keywords)]
    if function == "open" and any(re.fullmatch("[wax][bt]?", _text(each)) for each in given):
        return [*owner, *given[:1]]
    if function in ("write_text", "write_bytes"):
        return owner
    return given[:1] if _WRITERS.fullmatch(function) else []
