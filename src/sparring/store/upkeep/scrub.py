"""Finding credentials in stored code, and taking them out without breaking what needs the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparring.common.errors import CorruptError, InputError
from sparring.store.code import code_key, read_code, remove_files, stored_codes
from sparring.store.credential_files import CredentialFiles
from sparring.store.store import Store


@dataclass(frozen=True)
class StoredFile:
    code: str
    name: str
    reason: str | None
    """Why it is to be removed, if it is."""


def scrub(
    store: Store, patterns: Sequence[str], *, apply: bool
) -> tuple[list[StoredFile], list[str]]:
    """Every file of every stored copy, and where the copies are that cannot be read.

    Files of credentials are removed, and those that `patterns` match, as in a .gitignore.
    """
    from pathspec import GitIgnoreSpec

    try:
        named = GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(f"{error}. Write each pattern as in a .gitignore.") from error
    credentials, found, unread = CredentialFiles(Path()), [], []
    for code in stored_codes(store):
        try:
            files = read_code(store, code)
        except CorruptError:
            unread.append(store.objects.location(code_key(code)))
            continue
        own = []
        for name, (data, _) in files.items():
            chosen = named.check_file(name).include
            reason = credentials.stored_reason(name, data) if chosen is None else None
            own.append(StoredFile(code, name, "you named it" if chosen else reason))
        if apply and (doomed := [each.name for each in own if each.reason]):
            remove_files(store, code, doomed)
        found += own
    return found, unread
