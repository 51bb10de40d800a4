"""The settings classes that installed packages offer as entry points."""

import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points


def installed(group: str) -> EntryPoints:
    return _scan(group, tuple(sys.path))


@cache
def _scan(group: str, path: tuple[str, ...]) -> EntryPoints:
    """A scan reads every installed package's metadata, so it is repeated only for a new path."""
    return entry_points(group=group)
