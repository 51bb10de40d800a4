"""Checking every checksum of a line. It may run beside a run, or after one was killed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from sparring.common.errors import CorruptError
from sparring.store.code import code_key, read_code
from sparring.store.decisions import upkeep as decision_log
from sparring.store.forgotten import endings, forgotten
from sparring.store.line import Line
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Registry
from sparring.store.store import blob_key, manifest_key
from sparring.store.upkeep.gone import CODE, Record, has_checkpoint, read_record
from sparring.store.upkeep.inventory import Inventory, take_inventory

_PARALLEL_READS = 8


@dataclass
class Findings:
    objects: int = 0
    """How many were read and found whole."""
    size: int = 0
    """Of the blobs among them."""
    pruned: int = 0
    leftovers: int = 0
    """Objects of attempts that never committed. Nothing reads them."""
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong, by key."""

    def add(self, other: "Findings") -> None:
        self.objects += other.objects
        self.size += other.size
        self.pruned += other.pruned
        self.leftovers += other.leftovers
        self.problems |= other.problems


def verify(line: Line, progress: Callable[[int, int], None] = lambda *_: None) -> Findings:
    """`progress` takes (manifests checked, manifests to check)."""
    findings, registry, key = Findings(), None, line.registry_key
    # The registry comes before the listing, which then holds all that it speaks of.
    try:
        registry = line.find_registry()
        line.store.load(key, Document)
    except MissingError:
        if registry:  # It was read from its copy.
            findings.problems[key] = str(line.store.damage(key, "is missing"))
    except CorruptError as error:
        findings.problems[key] = str(error)
    inventory = take_inventory(line)
    checker = _Checker(line, inventory, registry)
    if registry:
        findings.objects += 1
        for manifest_id in _expected(line, registry):
            checker.require(manifest_id, "the registry", findings)
    elif not (findings.problems or inventory.manifests or inventory.blobs):
        line.registry()  # Raises, naming the lines that there are.
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        for done, found in enumerate(pool.map(checker.check, sorted(inventory.manifests)), 1):
            findings.add(found)
            progress(done, len(inventory.manifests))
    for manifest_id in inventory.blobs.keys() - inventory.manifests:
        findings.leftovers += len(inventory.blobs[manifest_id])
    for info in (*inventory.heartbeats, *inventory.notes):
        findings.add(checker.check_document(info.key))
    for key, problem in decision_log.check(line).items():
        findings.add(Findings(problems={key: problem}) if problem else Findings(objects=1))
    for record in forgotten(line):
        if not record.is_done:
            findings.problems[manifest_key(record.manifest.id)] = (
                f"A `forget` of '{line.name}' was cut off. Repeat it, or the next run finishes it."
            )
    findings.problems = dict(sorted(findings.problems.items()))
    return findings


def _expected(line: Line, registry: Registry) -> Iterator[str]:
    for number in range(registry.latest + 1):
        yield from (line.id(number, step) for step in ("plan", "train"))
        if number > 0:
            yield line.id(number, "evaluate")
        # The newest decision stands in the registry before its manifest is written.
        if number < registry.latest:
            yield line.id(number, "promote")
    if registry.pruned:
        yield registry.pruned


class _Checker:
    def __init__(self, line: Line, inventory: Inventory, registry: Registry | None) -> None:
        self._record_id = registry.pruned if registry else None
        self._line, self._store, self._inventory = line, line.store, inventory
        self._is_stored = cache(line.store.has)
        self._code_error = cache(self._read_code)
        self._record: Record = {}
        self._lines = set(line.store.line_names())
        self._must_be_whole = cache(self._is_whole_line)

    def _is_whole_line(self, name: str) -> bool:
        """Another line that began again after `forget` no longer has what this one started from."""
        if name == self._line.name:
            return True
        return name in self._lines and not endings(Line(self._store, name))

    def check(self, manifest_id: str) -> Findings:
        findings = Findings()
        try:
            manifest = self._store.find(manifest_id)
        except CorruptError as error:
            findings.problems[manifest_key(manifest_id)] = str(error)
            return findings
        if manifest is None:  # A snapshot that a running train step has superseded.
            return findings
        findings.objects += 1
        findings.leftovers += sum(1 for _ in self._inventory.unclaimed(manifest))
        for needed in manifest.inputs:
            # A fork has its own copy of the checkpoint, so it may be moved without its origin.
            if self._must_be_whole(needed.partition("/")[0]):
                self.require(needed, manifest_id, findings)
        if manifest.stage == "plan" and (code := manifest.recipe.get("code")):
            findings.problems |= self._check_code(code, manifest.generation or 0)
        for name in manifest.blobs:
            self._check_blob(manifest, name, findings)
        return findings

    def require(self, manifest_id: str, by: str, findings: Findings) -> None:
        if manifest_id not in self._inventory.manifests and not self._is_stored(manifest_id):
            key = manifest_key(manifest_id)
            problem = str(self._store.damage(key, f"is missing, and {by} names it"))
            findings.problems.setdefault(key, problem)

    def check_document(self, key: str) -> Findings:
        try:
            self._store.load(key, Document)
        except MissingError:
            return Findings()
        except CorruptError as error:
            return Findings(problems={key: str(error)})
        return Findings(objects=1)

    def _read_code(self, code: str) -> CorruptError | None:
        try:
            read_code(self._store, code)
        except CorruptError as error:
            return error
        return None

    def _check_code(self, code: str, generation: int) -> dict[str, str]:
        """A generation without a checkpoint needs no code, so a prune may have taken it."""
        if (error := self._code_error(code)) is None:
            return {}
        if isinstance(error.__cause__, MissingError) and (
            self._was_pruned(code_key(code), CODE)  # This reads the record anew.
            or not has_checkpoint(self._record, self._line.id(generation, "train"), to_train=False)
        ):
            return {}
        return {code_key(code): str(error)}

    def _check_blob(self, manifest: Manifest, name: str, findings: Findings) -> None:
        key = blob_key(manifest.id, manifest.blobs[name])
        listed = key in self._inventory.blobs.get(manifest.id, {})
        if not listed and self._was_pruned(manifest.id, name):
            findings.pruned += 1
            return
        try:
            self._store.read_into(manifest.id, manifest.blobs[name], None)
            findings.size += manifest.blobs[name].size
            findings.objects += 1
        except CorruptError as error:
            if not isinstance(error.__cause__, MissingError):
                findings.problems[key] = str(error)
            elif self._was_pruned(manifest.id, name):
                findings.pruned += 1
            elif self._store.has(manifest.id) and not self._inventory.is_stale_snapshot(
                manifest.id
            ):
                findings.problems[key] = str(self._store.damage(key, "is missing"))

    def _was_pruned(self, manifest_id: str, name: str) -> bool:
        try:
            if name not in self._record.get(manifest_id, ()):  # A prune may have run meanwhile.
                self._record = read_record(self._line, self._line.find_registry())
            return name in self._record.get(manifest_id, ())
        except CorruptError:
            # The damaged record is reported. Without it, every pruned blob would be as well.
            ever_pruned = any("/prunes/" in each for each in self._inventory.manifests)
            return manifest_id != self._record_id and (ever_pruned or bool(self._record_id))
