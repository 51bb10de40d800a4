"""Giving up a generation whose plan cannot be carried out, so that the line can go on."""

import uuid
from typing import Any

from sparring.common.errors import AbandonedError, InputError
from sparring.loop.generation import Generation
from sparring.loop.stages.promote import promote
from sparring.methods.socket import SPACES_BLOB
from sparring.store.folders import FILES, LAYOUT
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained


def abandon(work: Generation, reason: str) -> Manifest:
    """Closes the generation as rejected. If it was not trained, it is a copy of its parent.

    Training does not go on from a checkpoint that has no evaluation.
    """
    reason = f"abandoned: {reason}"
    checkpoint = work.find("train") or copy_checkpoint(work, {"abandoned": reason})
    if not work.find("evaluate"):
        summary = {"scores": {}, "verdict": {"passed": False, "reason": reason, "unfit": True}}
        work.commit(work.attempt("evaluate"), "evaluate", [checkpoint.id], summary)
    return promote(work)


def finish_abandoning(line: Line, number: int) -> bool:
    """Closes a generation that a killed step or command had begun to give up."""
    checkpoint = line.find(number, "train")
    if checkpoint and (reason := checkpoint.result(Trained).abandoned):
        abandon(Generation(line, number, checkpoint.run_id), reason.removeprefix("abandoned: "))
        return True
    return False


def abandon_unfinished(line: Line, reason: str) -> int:
    number = line.registry().latest + 1
    if not line.find(number, "plan"):
        raise InputError(
            f"'{line.name}' has no unfinished generation; there is nothing to give up."
        )
    abandon(Generation(line, number, f"by-hand-{uuid.uuid4().hex[:8]}"), reason)
    return number


def copy_checkpoint(
    work: Generation, extra: dict[str, Any], agent: dict[str, bytes] | None = None
) -> Manifest:
    """Makes the parent's checkpoint this generation's own, so that pruning one spares the other.

    `agent` has the blobs that describe the copy under this generation's recipe. Without them, it
    has the parent's spaces.
    """
    # An import has no parent, and leaves the champion's.
    parent = work.store.manifest(work.plan.parent or work.line.id(work.plan.champion or 0, "train"))
    out = work.attempt("train")
    whole = ("params.safetensors", LAYOUT, *([SPACES_BLOB] if agent is None else []))
    for name in parent.blobs:
        if name.startswith(("state/", FILES)) or name in whole:
            out.copy(parent, name)
    for name, data in {**(agent or {}), "metrics.jsonl": b""}.items():
        out.write(name, data)
    kept = ["params_sha256", "shapes_sha256", "finite", "updates"]
    kept += ["baseline"] if "abandoned" in extra else []
    summary = {key: value for key, value in parent.summary.items() if key in kept}
    summary |= {"losses": {}, "timers": {}, "replay_size": 0} | extra
    return work.commit(out, "train", [parent.id], summary)


def require_not_abandoned(checkpoint: Manifest) -> Manifest:
    """A retry of the step that gave up must fail as it did."""
    if reason := checkpoint.result(Trained).abandoned:
        raise AbandonedError(f"Generation {checkpoint.generation} was {reason}. Run again.")
    return checkpoint
