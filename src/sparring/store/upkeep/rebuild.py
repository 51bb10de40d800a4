"""Writing a lost manifest or registry again, from what the others repeat of it."""

from typing import Any, Protocol

from sparring.store.folders import FILES, listing_sha256
from sparring.store.generations import EVALUATED, Row, build_row, first_decision, infer_decision
from sparring.store.line import Line
from sparring.store.records.manifests import Blob, Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Decision, Event, Registry
from sparring.store.records.results import Trained
from sparring.store.store import LINES, Store
from sparring.store.summaries import Summary
from sparring.store.upkeep.gone import PARAMS_BLOB, by_hand

STAGES = ("plan", "collect", "snapshot", "train", "evaluate", "promote")
WHO = "sparring repair"

_NO_DATA = dict.fromkeys(["episodes", "steps", "files", "skipped"], 0)


class Weights(Protocol):
    """What only the learner knows of a checkpoint's files."""

    def describe(self, params: bytes) -> dict[str, Any]:
        """Their `params_sha256` and `finite`; nothing if they cannot be read."""

    def from_state(self, store: Store, checkpoint: Manifest) -> bytes | None:
        """The weights' file, made from the training state; None if that cannot be read."""


def place(manifest_id: str) -> tuple[int | None, str]:
    """The generation and stage that an id stands for; outside a generation, its folder."""
    _, folder, name = manifest_id.split("/", 2)
    return (int(folder), name.partition("-")[0]) if folder.isdecimal() else (None, folder)


def rebuild_manifest(
    line: Line, registry: Registry, manifest_id: str, weights: Weights
) -> Manifest:
    """A stand-in. It has blobs only if it is a checkpoint whose weights prove right."""
    store, (number, stage) = line.store, place(manifest_id)
    like = line.newest_manifest(registry.latest if number is None else number)
    draft = Manifest(
        **by_hand(like).model_dump() | {"run_id": like.run_id},
        id=manifest_id,
        stage={"datasets": "ingest", "prunes": "prune"}.get(stage, stage),
        generation=number,
        created=like.created,
        seconds=0,
        inputs=[],
        blobs={},
        summary=_NO_DATA | {"first_skipped": [], "reader": None},
    )
    fields: dict[str, Any] = {"rebuilt": True}
    if number is not None:
        decided = store.find_undamaged(line.id(number, "promote"))
        row = decided.summary if decided else _summarised(line, number)
        if stage == "plan":
            fields["summary"] = _plan(line, number, row).model_dump()
        elif stage == "train":
            fields |= _checkpoint(line, registry, draft, row, weights)
        elif stage == "evaluate":
            verdict = row.get("verdict") or {"passed": False, "reason": "its evaluation was lost"}
            repeated = {key: row[key] for key in EVALUATED if key in row}
            fields["summary"] = {"scores": {}} | repeated | {"verdict": verdict}
        elif stage == "promote":
            row = row or build_row(line, infer_decision(line, registry, number)).model_dump()
            fields |= {"summary": row, "run_id": row["run_id"]}
    return draft.model_copy(update=fields)


def _summarised(line: Line, number: int) -> dict[str, Any]:
    return dict((Summary(line, "rows").entries or {}).get(str(number)) or {})


def _plan(line: Line, number: int, row: dict[str, Any]) -> Plan:
    train = line.store.find_undamaged(line.id(number, "train"))
    read = {each: place(each) for each in (train.inputs if train else ())}
    parents = [each for each, (_, stage) in read.items() if stage == "train"]
    shard = line.store.find_undamaged(line.shard_id(number, 0))
    before = line.store.find_undamaged(line.id(number - 1, "plan")) if number else None
    return Plan(
        parent=row.get("parent") or next(iter(parents), None),
        champion=row.get("verdict", {}).get("champion"),
        collector=shard.inputs[-1] if shard and shard.inputs else None,
        datasets=[each for each, (_, stage) in read.items() if stage == "datasets"],
        replay=sorted({n for n, stage in read.values() if n is not None and stage == "collect"}),
        rollbacks=before.result(Plan).rollbacks if before else 0,
        changed=row.get("changed", {}),
    )


def _checkpoint(
    line: Line, registry: Registry, draft: Manifest, row: dict[str, Any], weights: Weights
) -> dict[str, Any]:
    store, prefix = line.store, f"{LINES}{draft.id}/"
    summary = {"params_sha256": "", "finite": False, "losses": {}, "replay_size": 0, "updates": 0}
    summary |= {key: row[key] for key in summary if key in row}
    # Every checkpoint of a line has the same shapes.
    others = (store.find_undamaged(line.id(n, "train")) for n in range(registry.latest, -1, -1))
    shapes = (other.result(Trained).shapes_sha256 for other in others if other)
    summary["shapes_sha256"] = next(filter(None, shapes), None)
    rule = draft.recipe.get("baseline")
    if draft.generation == 0 and isinstance(rule, str) and ":" in rule:
        summary["baseline"] = rule
    attempts: dict[str, dict[str, Blob]] = {}
    for info in store.objects.list(prefix):
        path, (size, digest) = info.key.removeprefix(prefix), store.measure(info.key)
        attempt, _, name = path.partition("/")
        attempts.setdefault(attempt, {})[name] = Blob(path=path, size=size, sha256=digest)
    for blobs in attempts.values():
        files = [(n.removeprefix(FILES), b.sha256) for n, b in blobs.items() if n.startswith(FILES)]
        if files and listing_sha256(files) == row.get("params_sha256"):
            return {"summary": summary | {"finite": True}, "blobs": blobs}
        if PARAMS_BLOB not in blobs:
            continue
        params = store.read_blob(draft.id, blobs[PARAMS_BLOB])
        described = weights.describe(params)
        agree = weights.from_state(store, draft.model_copy(update={"blobs": blobs})) == params
        if described.get("params_sha256") == row["params_sha256"] if row else agree:
            kept = {n: blob for n, blob in blobs.items() if agree or not n.startswith("state/")}
            return {"summary": summary | described, "blobs": kept}
    return {"summary": summary}


def rebuild_registry(line: Line, manifests: set[str]) -> Registry:
    """From the plans and decisions, which show a change by hand only once a run has met it."""
    store, first = line.store, line.newest_manifest(0)
    start = Event(action="start", champion=0, previous=None, who=WHO, when=first.created, reason="")
    decision = first_decision(first.run_id)
    registry = line.store.load_sound(line.copy_key, Registry) or Registry(
        revision=0, champion=0, head=0, decision=decision, history=[start]
    )
    places = [place(each) for each in manifests]
    latest = max((n - (stage != "promote") for n, stage in places if n), default=0)
    for number in range(registry.latest + 1, latest + 2):
        if plan := store.find_undamaged(line.id(number, "plan")):
            registry = _as_planned(registry, plan)
        if number <= latest:
            imported = bool(plan and plan.result(Plan).imported)
            decided = store.find_undamaged(line.id(number, "promote"))
            registry = _as_decided(registry, number, decided, imported)
    records = sorted(each for each in manifests if place(each)[1] == "prunes")
    # A record's name begins with the revision at which it was made.
    revision = max(
        [registry.revision, *(int(each.split("/")[2].split("-")[0]) for each in records)]
    )
    pruned = records[-1] if records else None
    return registry.model_copy(update={"revision": revision + 1, "pruned": pruned})


def _as_planned(registry: Registry, manifest: Manifest) -> Registry:
    plan, when = manifest.result(Plan), manifest.created
    champion = registry.champion if plan.champion is None else plan.champion
    head = registry.head
    if plan.parent and plan.parent.startswith(f"{manifest.line}/") and not plan.imported:
        head = place(plan.parent)[0] or 0
    # A plan counts the rollbacks, and shows only where the last of them has left the line.
    succession = registry.champions()
    if champion in succession or champion == head:
        restored = champion
    else:
        restored = head if head in succession else registry.champion
    for _ in range(registry.rollbacks(), plan.rollbacks):
        registry = registry.after("rollback", restored, WHO, when, "", head)
    if champion != registry.champion:
        registry = registry.after("promote", champion, WHO, when, "")
    return registry.model_copy(update={"head": head})


def _as_decided(
    registry: Registry, number: int, decided: Manifest | None, imported: bool
) -> Registry:
    lost = {"promoted": False, "reason": "its decision was lost", "run_id": "", "finished": ""}
    row: dict[str, Any] = decided.summary if decided else lost
    reason, when, champion = row["reason"], row["finished"], registry.champion
    pinned = reason.endswith(" is pinned") or (registry.pinned and not row["promoted"])
    if pinned != registry.pinned:
        registry = registry.after("pin" if pinned else "unpin", champion, WHO, when, "")
    decision = Decision(
        generation=number,
        promoted=row["promoted"],
        reason=reason,
        run_id=row["run_id"],
        waits=row.get("state") == "waiting",
    )
    abandoned = decided and decided.result(Row).state == "abandoned"
    passed_by = abandoned or reason.startswith("the line was rolled back")
    verdict = row.get("verdict", {})
    unearned = verdict.get("unfit") or (imported and not verdict.get("passed"))
    head = registry.head if passed_by or unearned else number
    return registry.deciding(decision, when).model_copy(update={"head": head, "pinned": pinned})
