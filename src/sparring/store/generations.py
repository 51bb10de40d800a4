"""The generations table: one row for each pass of the loop."""

from typing import Any

from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.records.registry import Decision, Registry


class Row(Document):
    """The summary of a generation's `promote` manifest."""

    generation: int
    promoted: bool
    reason: str
    params_sha256: str
    parent: str | None
    scores: dict[str, float]
    verdict: dict[str, Any]
    losses: dict[str, float]
    episodes: int
    """Games or episodes collected."""
    collected_steps: int
    replay_size: int
    updates: int
    """Counted over the whole line."""
    seconds: dict[str, float]
    """By stage; collect shards are added up."""
    changed: dict[str, list[Any]]
    run_id: str
    finished: str


def build_row(line: Line, decision: Decision) -> Row:
    """Sums up a generation from its stages' manifests."""
    generation = decision.generation
    plan, train = line.manifest(generation, "plan"), line.manifest(generation, "train")
    shards = line.store.manifests(line.store.ids_under(line.id(generation, "collect-")))
    # Generation 0 is champion from the start, and evaluated by the first evaluate step.
    evaluation = line.find(generation, "evaluate")
    seconds = {"collect": sum(shard.seconds for shard in shards), "train": train.seconds}
    return Row(
        generation=generation,
        promoted=decision.promoted,
        reason=decision.reason,
        params_sha256=train.summary["params_sha256"],
        parent=plan.summary["parent"],
        scores=evaluation.summary["scores"] if evaluation else {},
        verdict=evaluation.summary["verdict"] if evaluation else {},
        losses=train.summary["losses"],
        episodes=sum(shard.summary["episodes"] for shard in shards),
        collected_steps=sum(shard.summary["steps"] for shard in shards),
        replay_size=train.summary["replay_size"],
        updates=train.summary["updates"],
        seconds=seconds | {"evaluate": evaluation.seconds if evaluation else 0.0},
        changed=plan.summary["changed"],
        run_id=decision.run_id,
        finished=(evaluation or train).created,
    )


def first_decision(run_id: str) -> Decision:
    return Decision(generation=0, promoted=True, reason="the first champion", run_id=run_id)


def read_rows(line: Line, registry: Registry, first: int = 0) -> list[Row]:
    """The rows from generation `first` to the latest."""
    latest = registry.latest
    manifests = line.store.manifests(
        [line.id(number, "promote") for number in range(first, latest)]
    )
    rows = [Row.model_validate(manifest.summary) for manifest in manifests]
    newest = line.find(latest, "promote")
    rows.append(
        Row.model_validate(newest.summary) if newest else build_row(line, registry.decision)
    )
    return rows
