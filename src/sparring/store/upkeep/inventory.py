"""What lies under a line, sorted into kinds by the keys alone."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sparring.store.line import Line
from sparring.store.objects import ObjectInfo
from sparring.store.records.manifests import Manifest
from sparring.store.store import LINES, blob_key

_BLOB = re.compile(r"(?P<id>[^/]+/[^/]+/.+?)/[0-9a-f]{12}/.+", re.DOTALL)
_MANIFEST = re.compile(r"(?P<id>[^/]+/[^/]+/.+)\.json")
_HEARTBEAT = re.compile(r"[^/]+/[0-9]{6,}/heartbeat")
_NOTE = re.compile(r"[^/]+/(running/[^/]+|registry-copy\.json|summary-[a-z]+\.json)")
_SNAPSHOT = re.compile(r"(?P<generation>[^/]+/[0-9]{6,})/snapshot-[0-9]+")


@dataclass(frozen=True)
class Inventory:
    """Files that Sparring did not write, such as a person's notes, are in none of these."""

    manifests: set[str]
    blobs: dict[str, dict[str, ObjectInfo]]
    """What any attempt has written, by manifest id and key. The manifest may not exist."""
    heartbeats: list[ObjectInfo]
    notes: list[ObjectInfo]
    """The other documents that are no manifests: runs under way, the registry's copy, summaries."""

    def is_stale_snapshot(self, manifest_id: str) -> bool:
        """Whether this is a snapshot of a train stage that has since finished."""
        found = _SNAPSHOT.fullmatch(manifest_id)
        return found is not None and f"{found['generation']}/train" in self.manifests

    def unclaimed(self, manifest: Manifest) -> Iterator[ObjectInfo]:
        """The blobs of attempts that lost to this manifest, or were killed before it."""
        claimed = {blob_key(manifest.id, blob) for blob in manifest.blobs.values()}
        return (info for key, info in self.blobs.get(manifest.id, {}).items() if key not in claimed)


def owner(key: str) -> str | None:
    """The id of the manifest that a key holds, or whose blob it holds."""
    name = key.removeprefix(LINES)
    found = _BLOB.fullmatch(name) or _MANIFEST.fullmatch(name)
    return found["id"] if found else None


def take_inventory(line: Line) -> Inventory:
    objects, prefix = line.store.objects, f"{LINES}{line.name}/"
    manifests: set[str] = set()
    blobs: dict[str, dict[str, ObjectInfo]] = defaultdict(dict)
    heartbeats, notes = [], []
    for info in objects.list(prefix):
        name = info.key.removeprefix(LINES)
        if found := _BLOB.fullmatch(name):
            blobs[found["id"]][info.key] = info
        elif found := _MANIFEST.fullmatch(name):
            manifests.add(found["id"])
        elif _HEARTBEAT.fullmatch(name):
            heartbeats.append(info)
        elif _NOTE.fullmatch(name):
            notes.append(info)
    for info in objects.unfinished(prefix):
        if found := _BLOB.fullmatch(info.key.removeprefix(LINES)):
            blobs[found["id"]][info.key] = info
    return Inventory(manifests, dict(blobs), heartbeats, notes)
