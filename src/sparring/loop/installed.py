"""Fingerprints of the installed packages that a recipe's environment comes from."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

from sparring.loop.reached_files import reached
from sparring.loop.staleness import text_of
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import fetch_code
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import Store

_PACKAGE = re.compile(r"(?<![\w.])(\w+)[\w.]*:[^\W\d]")


def installed_environment(store: Store, recipe: Recipe) -> dict[str, str]:
    """By package, a hash of the files that `env` may lead to. Nothing of them is imported."""
    env = getattr(recipe, "env", None)
    homes = type(env).__module__, getattr(env, "maker", ""), getattr(env, "package", "")
    others = [f"{home}:_" for home in homes if not home.startswith("sparring.")]
    text = text_of([recipe.to_json().get("env"), others])
    names = set(_PACKAGE.findall(text)) - sys.stdlib_module_names - {"sparring", "__main__"}
    code, found = fetch_code(store, recipe.code) if names and recipe.code else None, {}
    for name in sorted(names):
        with code.imported() if code else nullcontext():
            spec = find_spec(name)
        places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
        roots = [Path(each) for each in places if not (code and Path(each).parent == code.folder)]
        if roots:
            files = sorted(reached(_Files(roots), text).items())
            found[name] = sha256(repr([(path, sha256(data)) for path, data in files]).encode())
    return found


class _Files(Mapping[str, tuple[bytes, bool]]):
    """A package's files. Each is read only when it is asked for, since some are large."""

    def __init__(self, roots: list[Path]) -> None:
        self._paths = {
            _name(path, root): path
            for root in roots
            for path in (root, *root.rglob("*"))
            if path.is_file() and path.parent.name != "__pycache__"
        }

    def __getitem__(self, name: str) -> tuple[bytes, bool]:
        return self._paths[name].read_bytes(), False

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def _name(path: Path, root: Path) -> str:
    """Without the package's folder, since to name a folder is to reach all that is in it."""
    if path in (root, root / "__init__.py"):
        return f"{root.name}.{path.name}"
    return path.relative_to(root).as_posix()
