"""From the name that a person gives, to the data files that a line has read."""

import difflib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sparring.common.errors import InputError
from sparring.store.data_files import DataFile
from sparring.store.objects.uris import is_bucket

SHORT = 12
"""The characters of a version that are shown."""
_MOST_SHOWN = 20


def choose(line: str, known: list[DataFile], given: str, versions: Sequence[str]) -> list[DataFile]:
    """`known` has the first to be read first. `versions` are the starts of hashes, or `all`."""
    # Earlier releases listed a robot's shard by its fingerprint alone.
    hashed = {file.fingerprint: file for file in known if file.version != file.fingerprint}
    known = [hashed.get(f.fingerprint, f) if f.version == f.fingerprint else f for f in known]
    named = _by_name(known, given) or _by_content(known, given)
    if not named:
        raise _unknown(line, known, given)
    # Every day's log may have been met with only its header, from which nothing was learned.
    if not (named := [file for file in named if file.rows != 0]):
        raise InputError(f"'{line}' has kept no row of {given}, so there is nothing to forget.")
    if versions and "all" not in versions:
        return [file for start in versions for file in _version(named, given, start)]
    if not versions:
        _require_one_version(named)
    ends = {file.span[1]: file for file in known if file.span}
    chosen = {file.fingerprint: file for file in named}
    for file in named:  # A log may have had another name before it grew.
        earlier = file
        while earlier.span and earlier.span[0] in ends:
            earlier = ends[earlier.span[0]]
            if earlier.fingerprint in chosen:
                break
            chosen[earlier.fingerprint] = earlier
    return [file for file in chosen.values() if file.rows != 0]


def _path(name: str) -> str:
    """A LeRobot table is read in parts, which are named after it."""
    name = re.sub(r", from episode \d+$", "", name)
    if is_bucket(name):
        return name.rstrip("/")
    return os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111 (no link is followed)


def _by_name(known: list[DataFile], given: str) -> list[DataFile]:
    """A file or a folder, by its path or by the end of it."""
    paths = {file.name: f"{_path(file.name)}/" for file in known}
    place, end = f"{_path(given)}/", f"/{PurePosixPath(given)}/"
    if not any(path.startswith(place) for path in paths.values()):
        places = {path.rpartition(end)[0] + end for path in paths.values() if end in path}
        if len(places) > 1:
            listed = _listed([each.rstrip("/") for each in sorted(places)])
            raise InputError(f"{given} could be any of these. Give more of its path.{listed}")
        place = next(iter(places), place)
    # A file in a folder, such as a schema, may repeat one from elsewhere, which is not meant.
    first = {file.version: paths[file.name] for file in reversed(known)}
    inside = [file for file in known if paths[file.name].startswith(place)]
    own = [f for f in inside if paths[f.name] == place or first[f.version].startswith(place)]
    return own or inside


def _by_content(known: list[DataFile], given: str) -> list[DataFile]:
    """A line knows a copy or a renamed file by the name that it saw first."""
    if not os.path.isfile(path := _path(given)):  # noqa: PTH113 (it never raises)
        return []
    try:
        with Path(path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{given} cannot be read: {error.strerror}.") from error
    return [file for file in known if digest in (file.version, file.span and file.span[1][1])]


def _version(named: list[DataFile], given: str, start: str) -> list[DataFile]:
    found = [file for file in named if file.version.startswith(start)]
    if len({file.version for file in found}) != 1:
        raise InputError(f"--version {start} is not one of those of {given}:{_versions(named)}")
    return found


def _require_one_version(named: list[DataFile]) -> None:
    """Nobody but the user knows whether a file was spoilt by its change, or mended."""
    starts = defaultdict(set)
    for file in named:
        starts[file.name, file.span and file.span[0]].add(file.version)
    if name := next((name for (name, _), own in starts.items() if len(own) > 1), None):
        raise InputError(
            f"{name} was read in several versions, here the oldest first. Choose with --version "
            f"HASH, or take --version all.{_versions([f for f in named if f.name == name])}"
        )


def _versions(files: list[DataFile]) -> str:
    return "".join(dict.fromkeys(f"\n  {described(file)}" for file in files))


def described(file: DataFile) -> str:
    added = f", from byte {file.span[0][0]:,}" if file.span and file.span[0] else ""
    return f"{file.version[:SHORT]}  {file.name}{added}"


def _listed(names: list[str]) -> str:
    more = [f"and {len(names) - _MOST_SHOWN:,} more"] * (len(names) > _MOST_SHOWN)
    return "".join(f"\n  {name}" for name in [*names[:_MOST_SHOWN], *more])


def _unknown(line: str, known: list[DataFile], given: str) -> InputError:
    if not known:
        return InputError(f"'{line}' has read no data file, so it has none to forget.")
    names = {PurePosixPath(file.name).name: file.name for file in known}
    close = difflib.get_close_matches(PurePosixPath(given).name, names)
    hint = f" The closest names are:{_listed([names[each] for each in close])}" if close else ""
    return InputError(
        f"'{line}' has read no file {given}. `sparring lineage {line}@latest` names its data.{hint}"
    )
