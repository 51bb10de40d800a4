"""How the user's stored code differs between two generations."""

import difflib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sparring.common.errors import CorruptError, InputError
from sparring.common.redaction import redact
from sparring.store.code import read_code
from sparring.store.code_folder import Files
from sparring.store.credential_files import CredentialFiles
from sparring.store.line import Line
from sparring.store.upkeep.gone import gone, has_checkpoint

_LARGEST_TEXT = 1_000_000
"""In bytes. The time that a comparison takes grows with the square of a file's length."""


@dataclass(frozen=True)
class FileDiff:
    name: str
    change: Literal["added", "removed", "changed"]
    diff: str | None = None
    """In the unified format."""
    note: str | None = None
    """Why there is no `diff`."""


@dataclass(frozen=True)
class CodeDiff:
    before: str
    after: str
    files: list[FileDiff]


def diff_code(before: tuple[Line, int], after: tuple[Line, int]) -> CodeDiff:
    """Each argument is a line with one of its generations."""
    names = [f"{line.name}@{number}" for line, number in (before, after)]
    codes = [line.manifest(number, "plan").recipe.get("code") for line, number in (before, after)]
    if not any(codes):
        raise InputError(
            f"Neither {names[0]} nor {names[1]} has stored code, since their recipes set no "
            f"`code`. For the recipe's changes, run: sparring lineage {names[1]}"
        )
    if codes[0] == codes[1]:
        return CodeDiff(names[0], names[1], [])
    old, new = _files(*before, codes[0]), _files(*after, codes[1])
    changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
    credentials = CredentialFiles(Path())
    return CodeDiff(names[0], names[1], [_compare(name, old, new, credentials) for name in changed])


def _files(line: Line, number: int, code: str | None) -> Files:
    try:
        return read_code(line.store, code) if code else {}
    except CorruptError as error:
        if has_checkpoint(gone(line), line.id(number, "train"), to_train=False):
            raise
        raise InputError(
            f"The code of {line.name}@{number} was pruned with its checkpoint. `sparring prune "
            f"{line.name}` lists those that are kept, and deletes nothing."
        ) from error


def _compare(name: str, old: Files, new: Files, credentials: CredentialFiles) -> FileDiff:
    change: Literal["added", "removed", "changed"]
    change = "added" if name not in old else "removed" if name not in new else "changed"
    contents = [files.get(name, (b"", False))[0] for files in (old, new)]
    if contents[0] == contents[1]:
        note = "it is empty" if change != "changed" else "only its permission to run differs"
        return FileDiff(name, change, note=note)
    if any(b"\0" in data for data in contents):
        return FileDiff(name, change, note="it is a binary file")
    if any(len(data) > _LARGEST_TEXT for data in contents):
        return FileDiff(name, change, note="it is too large to compare")
    # Earlier releases stored files of credentials.
    if reason := next(filter(None, (credentials.stored_reason(name, d) for d in contents)), None):
        return FileDiff(name, change, note=f"it is not shown, since {reason}")
    before, after = (_lines(data) for data in contents)
    paths = (
        f"a/{name}" if name in old else "/dev/null",
        f"b/{name}" if name in new else "/dev/null",
    )
    # The tab ends a name that has spaces.
    source, target = (path + "\t" * (" " in path) for path in paths)
    lines = difflib.unified_diff(before, after, source, target)
    diff = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
    if not diff:
        return FileDiff(name, change, note="only secrets or control characters differ")
    return FileDiff(name, change, diff)


def _lines(data: bytes) -> list[str]:
    """Secrets go before the text is split, since one may span lines."""
    return io.StringIO(redact(data.decode(errors="backslashreplace")), newline="\n").readlines()
