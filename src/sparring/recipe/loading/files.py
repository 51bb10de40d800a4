"""Recipe files: finding them, following `extends`, cluster profiles, and paths written in them."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparring.common.errors import InputError
from sparring.recipe.code import is_stored
from sparring.recipe.loading.nodes import Node, Origin, dotted
from sparring.recipe.loading.validation import show, suggest
from sparring.recipe.loading.yaml12 import parse_yaml, read_yaml
from sparring.recipe.schema import LINE_NAME

MAX_EXTENDS = 16

DICTIONARY = "the recipe's dictionary"
_BUILTINS = Path(__file__).parents[2] / "recipes"
_PATH_KEYS = [
    ("store",),
    ("code",),
    ("data", "sources"),
    ("evaluate", "data"),
    ("cluster", "profile"),
    ("env", "embeddings"),
]
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def builtin_recipes() -> dict[str, Path]:
    """The file of each built-in recipe, by name."""
    return {path.stem: path for path in sorted(_BUILTINS.glob("*.yaml"), key=lambda p: p.stem)}


def find_recipe(source: str | Path, folder: Path = Path(), blame: str = "") -> Path:
    """A built-in name wins over a file of that name, which can be given as `./NAME`."""
    builtins = builtin_recipes()
    if isinstance(source, str) and source in builtins:
        return builtins[source]
    path = folder / _expanded(str(source))
    if str(source) and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        return path
    neighbours = [] if len(path.name) > 255 else _yaml_files(path.parent)
    known = [str(Path(source).with_name(name)) for name in neighbours if Path(source).name]
    hint = suggest(str(source), [*builtins, *known[:50]], "recipes here")
    raise InputError(f"{blame}'{source}' is neither a file nor a built-in recipe. {hint}")


def read_layers(source: Path | Mapping[str, Any]) -> list[Node]:
    """The default name, the recipes that the source extends, and itself, with absolute paths."""
    if isinstance(source, Path):
        chain, layers, stem = [source], [_read_recipe(source)], source.stem
    else:
        chain, layers, stem = [], [_read_recipe(source)], "recipe"
    while parent := layers[-1].find("extends"):
        blame = f"{parent.where}: extends "
        if not isinstance(parent.value, str):
            raise InputError(f"{blame}must be one recipe's name or path, not {show(parent)}.")
        chain.append(find_recipe(parent.value, parent.origin.folder or Path(), blame))
        if any(chain[-1].samefile(earlier) for earlier in chain[:-1]):
            raise InputError(f"{blame}makes a cycle: {' -> '.join(map(str, chain))}.")
        if len(layers) > MAX_EXTENDS:
            raise InputError(f"{blame}passes the limit of {MAX_EXTENDS} recipes extended in a row.")
        layers.append(_read_recipe(chain[-1]).without("name"))
    named = Node.of({"name": default_name(stem)}, layers[0].origin)
    return [named, *(with_absolute_paths(layer).without("extends") for layer in reversed(layers))]


def with_profile(root: Node, profile: str | Node | None) -> Node:
    """Puts the settings of `profile`, or else of `cluster.profile`, under the recipe's own.

    Settings that are given as a node count only if the recipe names no profile.
    """
    if isinstance(profile, str) and isinstance((root.find("cluster") or root).value, dict):
        chosen = Node(profile, Origin("--profile", Path.cwd())).under(("cluster", "profile"))
        root = root.merged(with_absolute_paths(chosen))
    named = root.find("cluster", "profile")
    if named is None or not isinstance(named.value, str):
        return profile.under(("cluster",)).merged(root) if isinstance(profile, Node) else root
    if not os.path.exists(named.value):  # noqa: PTH110
        raise InputError(f"{named.where}: cluster.profile names no file: {named.value}")
    settings = _read_mapping(Path(named.value), "namespace: team-a")
    if list(settings.value) == ["cluster"]:
        settings = settings.value["cluster"]
        if not isinstance(settings.value, dict):
            raise InputError(f"{settings.where}: cluster must be a mapping, not {show(settings)}.")
    if nested := settings.find("profile"):
        raise InputError(f"{nested.where}: a profile cannot name another profile.")
    return settings.under(("cluster",)).merged(root)


def with_absolute_paths(root: Node) -> Node:
    for key in _PATH_KEYS:
        if node := root.find(*key):
            root = root.merged(_absolute(node, dotted(key)).under(key))
        if node := root.find(*(swept := ("sweep", "settings", dotted(key)))):
            root = root.merged(_absolute(node, dotted(key)).under(swept))
    return root


def _absolute(node: Node, name: str) -> Node:
    if isinstance(node.value, list):
        return replace(node, value=[_absolute(item, name) for item in node.value])
    text = node.text if node.origin.lenient and node.value is not None else node.value
    if (
        node.origin.folder is None
        or not isinstance(text, str)
        or _URL.match(text)
        or is_stored(text)
    ):
        return node
    if not text or "\0" in text:
        raise InputError(f"{node.where}: {name} must be a path, not {show(node)}.")
    path = node.origin.folder / _expanded(text)
    # `link/..` is not the folder that holds the link, so only the file system can remove `..`.
    return replace(node, value=os.path.realpath(path) if ".." in path.parts else str(path))


def _expanded(text: str) -> str:
    return os.path.expanduser(text) if "\0" not in text else text  # noqa: PTH111 (`~x` may be a file)


def _yaml_files(folder: Path) -> list[str]:
    if not os.path.isdir(folder):  # noqa: PTH112
        return []
    return sorted(path.name for path in folder.glob("*.y*ml"))


def _read_dictionary(values: Mapping[str, Any]) -> Node:
    """It goes through JSON, and so meets the same checks and limits as a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    origin = Origin(DICTIONARY, Path.cwd())
    try:
        text = json.dumps(values, default=plain, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{DICTIONARY} may hold only text, paths, finite numbers, lists and dictionaries "
            f"({error}). Name a class or a function as text, as in 'my_module:MyEnv'."
        ) from error
    return Node.of(parse_yaml(text, origin).plain(), origin)


def _read_recipe(source: Path | Mapping[str, Any]) -> Node:
    """A sweep's `recipe` is what it extends."""
    if isinstance(source, Path):
        node = _read_mapping(source, "extends: go-small")
    else:
        node = _read_dictionary(source)
    if not ((swept := node.find("recipe")) and node.find("sweep") and not node.find("extends")):
        return node
    return node.without("recipe").merged(swept.under(["extends"]))


def _read_mapping(path: Path, example: str) -> Node:
    node = read_yaml(path)
    if not isinstance(node.value, dict):
        raise InputError(
            f"{node.where}: the file must be a mapping of settings, such as '{example}', "
            f"not {show(node)}."
        )
    return node


def default_name(stem: str) -> str:
    """The stem; if it is no line name, its usable part and a hash that keeps such files apart."""
    if re.fullmatch(LINE_NAME, stem):
        return stem
    decomposed = unicodedata.normalize("NFKD", stem)
    words = re.findall(r"[A-Za-z0-9]+", decomposed.encode("ascii", "ignore").decode())
    digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", stem))).hexdigest()[:6]
    return f"{'-'.join(words)[:60] or 'recipe'}-{digest}"
