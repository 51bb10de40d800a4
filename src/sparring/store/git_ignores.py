"""What git would ignore in a folder, by all of its sources of rules. Git need not be installed."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sparring.store.git_patterns import translated

_MOST_INCLUDES = 10
_SECTION = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"(.*?)")?\s*\]')
_SETTING = re.compile(r'\s*([\w-]+)\s*=((?:"[^"]*"|[^"#;])*)')


class _Rule(NamedTuple):
    file: Path
    base: Path
    pattern: re.Pattern[bytes]
    folders_only: bool
    ignores: bool
    """False for a rule that starts with `!`."""

    def matches(self, path: Path, is_folder: bool) -> bool:
        if self.folders_only and not is_folder:
            return False
        name = str(path).removeprefix(str(self.base)).lstrip("/")
        return self.pattern.fullmatch(os.fsencode(name)) is not None


class GitIgnores:
    """`root` is a real path. Outside a repository, every .gitignore above it counts.

    With `wanted`, the rules that ignore `root` as a whole are set aside, and the others hold.
    """

    def __init__(self, root: Path, *, wanted: bool = False) -> None:
        self._root, self._wanted = root, wanted
        self._rules, self._settings = cache(self._find_rules), cache(_settings)
        self._tracked, self._ignoring = cache(_tracked), cache(self._find_ignoring)
        self._top = cache(_top)

    def source(self, path: Path) -> Path | None:
        """The file whose rule ignores this path, if one does."""
        if (rule := self._ignoring(path, path.is_dir())) is None:
            return None
        # Git ignores nothing that it tracks. The folder's own .gitignore files still keep it out.
        is_own = rule.file.name == ".gitignore" and rule.base.is_relative_to(self._root)
        return None if not is_own and path in self._tracked(self._root) else rule.file

    def _find_ignoring(self, path: Path, is_folder: bool) -> _Rule | None:
        at_top = path == (self._top(self._root) or Path(path.anchor))
        if at_top or (self._wanted and path == self._root):
            return None
        if above := self._ignoring(path.parent, True):
            return above
        last = next((r for r in self._rules(path.parent) if r.matches(path, is_folder)), None)
        return last if last and last.ignores else None

    def _find_rules(self, folder: Path) -> list[_Rule]:
        """Those for what lies in `folder`, the one that wins first."""
        top = self._top(folder) or Path(folder.anchor)
        settings = self._settings(top)
        any_case = settings.get("core.ignorecase", "").lower() in ("true", "yes", "on", "1")
        files, above = [folder / ".gitignore"], []
        if folder == top:
            personal = settings.get("core.excludesfile", str(_config_home() / "ignore"))
            files += [_common_folder(top) / "info/exclude", top / _expanded(personal)]
        else:
            above = self._rules(folder.parent)
        rules = [rule for file in files for rule in _read_rules(file, folder, any_case)] + above
        if self._wanted and folder == self._root:
            rules = [r for r in rules if r.file == files[0] or not r.matches(folder / "?", False)]
        return rules


def _read_rules(file: Path, base: Path, any_case: bool) -> Iterator[_Rule]:
    for line in reversed(_lines(file)):
        written = re.sub(r"(\\.)| +$", r"\1", line).removeprefix("!")
        text = written.removesuffix("/")
        if text and not line.startswith("#"):
            pattern = re.compile(
                translated(os.fsencode(text)), re.DOTALL | re.IGNORECASE * any_case
            )
            yield _Rule(file, base, pattern, text != written, not line.startswith("!"))


def _lines(file: Path) -> list[str]:
    is_there = os.path.isfile(file)  # noqa: PTH113 (`Path` raises in a folder that is closed to us)
    text = file.read_bytes().decode("utf-8-sig", "surrogateescape") if is_there else ""
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def _top(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _common_folder(top: Path) -> Path:
    """The `.git` of a worktree or a submodule is a file that names the real folder."""
    own = top / "".join(_lines(top / ".git")[:1] or [".git"]).removeprefix("gitdir:").strip()
    return own / "".join(_lines(own / "commondir")[:1])


def _config_home() -> Path:
    return _expanded(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git"


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path` raises for a user without a home)


def _git(folder: Path, *words: str) -> list[str] | None:
    """The entries that git lists, or None if it is not installed or has no answer."""
    if not (program := shutil.which("git")):
        return None
    done = subprocess.run(
        [program, "-c", "core.fsmonitor=", *words, "-z"], cwd=folder, capture_output=True
    )
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


def _tracked(root: Path) -> set[Path]:
    """The files that git tracks, and their folders."""
    names = [Path(name) for name in _git(root, "ls-files") or ()]
    return {root / each for name in names for each in (name, *name.parents)}


def _settings(top: Path) -> dict[str, str]:
    # Git lists none of a repository's own settings if that belongs to another user.
    local = dict(_read_settings(_common_folder(top) / "config", top))
    if (listed := _git(top, "config", "--list")) is not None:
        return local | {key: value for key, _, value in (e.partition("\n") for e in listed)}
    files = [Path(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))]
    if personal := os.environ.get("GIT_CONFIG_GLOBAL"):
        files.append(Path(personal))
    else:
        files += [_config_home() / "config", _expanded("~/.gitconfig")]
    return dict(pair for file in files for pair in _read_settings(file, top)) | local


def _read_settings(file: Path, top: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    section, condition = "", None
    for line in _lines(file) if depth < _MOST_INCLUDES else ():
        if header := _SECTION.match(line):
            section, condition = header[1].lower(), header[2]
        if setting := _SETTING.match(line, header.end() if header else 0):
            key, value = f"{section}.{setting[1].lower()}", setting[2].strip().replace('"', "")
            if key == "include.path" or (key == "includeif.path" and _holds(condition or "", top)):
                yield from _read_settings(file.parent / _expanded(value), top, depth + 1)
            else:
                yield key, value


def _holds(condition: str, top: Path) -> bool:
    """Of the conditions for an include, the usual one: where the repository lies."""
    kind, _, place = condition.partition(":")
    pattern = os.path.expanduser(place) + "*" * place.endswith("/")  # noqa: PTH111
    return kind.startswith("gitdir") and fnmatch(str(top / ".git"), f"*{pattern}")
