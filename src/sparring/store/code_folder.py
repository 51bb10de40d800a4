"""Which files of the user's folder are stored as its code, and which are left out and why."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sparring.common.errors import InputError
from sparring.store.credential_files import CredentialFiles
from sparring.store.folders import walk
from sparring.store.git_ignores import GitIgnores
from sparring.store.store import LINES

Files = dict[str, tuple[bytes, bool]]
"""By relative name: the content, and whether it is executable."""

MOST_BYTES = 50_000_000
MOST_FILES = 10_000

_NAMES_SHOWN = 10
_NOT_WORTH_A_WORD = {".git", ".gitignore", "__pycache__"}
_LEADS_OUT = "it is a link that leads out of the folder"


@dataclass
class Selection:
    root: Path
    files: Files = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """What a user expects to stay behind, by relative name, each with its kind."""
    withheld: dict[str, str] = field(default_factory=dict)
    """What a user may miss, each with its reason."""
    ignored_by: Path | None = None
    """The file with a rule that ignores the folder as a whole, which was then set aside."""

    def told(self, most: int = _NAMES_SHOWN) -> list[str]:
        """What a command prints: the summary and the warnings, with `most` names in a list."""
        return [self.summary(most), *(f"warning: {each}" for each in self.warnings(most))]

    def summary(self, most: int = _NAMES_SHOWN) -> str:
        size = sum(len(data) for data, _ in self.files.values())
        count = f"{len(self.files):,} file{'s' * (len(self.files) != 1)}"
        lines = [f"code: stores {count} ({size:,} bytes) of {self.root}: {_some(self.files, most)}"]
        for kind, names in _grouped(self.left_out).items():
            lines.append(f"  left out, {kind}: {_some(names, most)}")
        return "\n".join(lines)

    def warnings(self, most: int = _NAMES_SHOWN) -> Iterator[str]:
        if self.ignored_by:
            yield (
                f"code: {self.ignored_by} ignores all of {self.root}. It is stored all the same, "
                "less what other rules ignore."
            )
        for reason, names in _grouped(self.withheld).items():
            advice = "Give steps their secrets in variables."
            if reason == _LEADS_OUT:
                advice = "If steps need it, copy it in, or set `code` to a folder that holds both."
            yield f"code: left out {_some(names, most)}, since {reason}. {advice}"


def select(folder: Path, elsewhere: Iterable[str], variables: Mapping[str, str]) -> Selection:
    """`elsewhere` are the store and the data sources; `variables`, those that steps get too."""
    root, apart = Path(os.path.realpath(folder)), {os.path.realpath(path) for path in elsewhere}
    if str(root) in apart:
        raise InputError(f"code: {folder} is the store or a data source too. Give each its folder.")
    try:
        picker = _Picker(root, apart, GitIgnores(root))
        if not (paths := picker.paths()) and (sources := picker.sources):
            picker = _Picker(root, apart, GitIgnores(root, wanted=True))
            if not (paths := picker.paths()):
                raise InputError(
                    f"code: {sources[0]} ignores every file of {folder}. Change that rule, or set "
                    "`code` to another folder, or to null if the code is installed."
                )
            picker.selection.ignored_by = sources[0]
        selection, credentials = picker.selection, CredentialFiles(root, variables)
        for path in paths:
            name, data = path.relative_to(root).as_posix(), path.read_bytes()
            if reason := credentials.reason(path, data):
                selection.withheld[name] = reason
            else:
                selection.files[name] = (data, bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise InputError(
            f"code: {error.filename} cannot be read: {error.strerror}. Mend that, or list it in "
            f"{folder / '.gitignore'}."
        ) from error
    return selection


class _Picker:
    """Decides by names and places alone, so that a folder past the limit is refused unread."""

    def __init__(self, root: Path, apart: set[str], ignores: GitIgnores) -> None:
        self.selection = Selection(root)
        self.sources: list[Path] = []
        """The files whose rules have ignored something."""
        self._root, self._apart, self._ignores = root, apart, ignores

    def paths(self) -> list[Path]:
        sizes: dict[Path, int] = {}
        total = 0
        for path in walk(self._root, self._skips):
            sizes[path] = path.stat().st_size
            total += sizes[path]
            if total > MOST_BYTES or len(sizes) > MOST_FILES:
                raise _too_large(self._root, sizes)
        return list(sizes)

    def _skips(self, path: Path) -> bool:
        if path.name in _NOT_WORTH_A_WORD:
            return True
        name, real = path.relative_to(self._root).as_posix(), Path(os.path.realpath(path))
        if kind := self._kind(path):
            self.selection.left_out[name] = kind
        elif not real.is_relative_to(self._root):
            self.selection.withheld[name] = _LEADS_OUT
        elif real != path and (kind := self._kind_of_target(real)):
            self.selection.withheld[name] = f"it is a link to something {kind}"
        return name in self.selection.left_out or name in self.selection.withheld

    def _kind_of_target(self, real: Path) -> str | None:
        inside = [each for each in (real, *real.parents) if self._root in each.parents]
        # Kubernetes mounts a ConfigMap's files as links into a folder such as `..data`.
        return next(filter(None, (self._kind(e) for e in inside if e.name[:2] != "..")), None)

    def _kind(self, path: Path) -> str | None:
        if path.name.startswith("."):
            return "hidden"
        if os.path.realpath(path) in self._apart or (path.is_dir() and _is_generated(path)):
            return "kept as data, a store or a virtual environment"
        if source := self._ignores.source(path):
            self.sources.append(source)
            return f"ignored by {source}"
        return None


def _is_generated(folder: Path) -> bool:
    """A virtual environment, or any store."""
    marks = ("pyvenv.cfg", "conda-meta", f"{LINES}*/000000/plan.json", f"{LINES}*/outcomes")
    return any(any(folder.glob(mark)) for mark in marks)


def _too_large(root: Path, sizes: dict[Path, int]) -> InputError:
    shares: dict[str, float] = {}
    for path, size in sizes.items():
        top = path.relative_to(root).parts[0]
        shares[top] = shares.get(top, 0) + size / MOST_BYTES + 1 / MOST_FILES
    return InputError(
        f"code: {root} has more than {MOST_BYTES // 10**6} MB or {MOST_FILES:,} files, most of it "
        f"in {max(shares, key=shares.__getitem__)}. List what is not code in its .gitignore, or "
        "set `code` to a smaller folder, or to null if the code is installed."
    )


def _grouped(reasons: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return groups


def _some(names: Iterable[str], most: int) -> str:
    listed = sorted(names, key=lambda name: (name.count("/"), name))
    more = f" and {len(listed) - most:,} more" * (len(listed) > most)
    return ", ".join(listed[:most]) + more
