"""Exports that are kept in the store, for programs that deploy a champion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.store import folders
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store, blob_key

ONNX_FILE = "policy.onnx"


@dataclass(frozen=True)
class Export:
    """The folder of a manifest: an export's, or a checkpoint's that another program wrote."""

    store: Store
    manifest: Manifest

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each, by name."""
        names = folders.files_of(self.manifest)
        return {name: self.manifest.blobs[folders.FILES + name].sha256 for name in sorted(names)}

    @property
    def sha256(self) -> str:
        return folders.listing_sha256(self.files.items())

    @property
    def uri(self) -> str:
        name = min(self.files)
        key = blob_key(self.manifest.id, self.manifest.blobs[folders.FILES + name])
        return self.store.objects.location(key.removesuffix(f"/{name}"))

    def unpack(self, folder: Path) -> None:
        folders.unpack(self.store, self.manifest, folder)

    def to_json(self) -> dict[str, Any]:
        return {"uri": self.uri, "sha256": self.sha256}


def export_id(line: Line, generation: int, form: str) -> str:
    return line.id(generation, f"export-{form}")


def find_export(line: Line, generation: int, form: str) -> Export | None:
    checkpoint = line.store.find_undamaged(line.id(generation, "train"))
    if checkpoint and folders.files_of(checkpoint):
        return Export(line.store, checkpoint)
    manifest = line.store.find_undamaged(export_id(line, generation, form))
    return Export(line.store, manifest) if manifest else None
