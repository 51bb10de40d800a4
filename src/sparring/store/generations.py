"""The generations table: one row for each pass of the loop."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import model_validator

from sparring.recipe.private import shareable_changes
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Canary, Decision, Registry
from sparring.store.records.results import Episodes, Trained
from sparring.store.summaries import by_generation

State = Literal[
    "first",
    "promoted",
    "waiting",
    "approved",
    "queued",
    "canary",
    "undecided",
    "passed",
    "rejected",
    "unjudged",
    "abandoned",
    "withdrawn",
]
EVALUATED = (
    *("scores", "verdict", "score", "champion_scores"),
    *("alarms", "world", "world_keys", "benchmark"),
)
"""What a row repeats of its generation's evaluation."""


class Row(Document):
    """The summary of a generation's `promote` manifest."""

    generation: int
    promoted: bool
    state: State
    """One that has `passed` beat a champion whose place has since gone to another. One that
    is `undecided` was a canary, and was found neither better nor worse."""
    reason: str
    params_sha256: str
    parent: str | None
    scores: dict[str, float]
    verdict: dict[str, Any]
    score: str | None = None
    """The name of the score that the gate compares."""
    champion_scores: dict[str, float] = {}
    """What the champion that the verdict names scored in this evaluation."""
    alarms: list[dict[str, Any]] = []
    """Those raised against that champion, each with a `kind` and a `text`."""
    world: str | None = None
    """Scores compare only where this is equal. The rows of earlier releases have none."""
    world_keys: list[str] = []
    """The recipe's keys that make up that world."""
    benchmark: int | None = None
    """The earlier champion that `no-worse` goes on meeting while this one is champion."""
    losses: dict[str, float]
    episodes: int
    """Games or episodes collected."""
    collected_steps: int
    env_steps: int = 0
    """Those that training took in its own rollouts."""
    replay_size: int
    updates: int
    """Counted over the whole line."""
    seconds: dict[str, float]
    """By stage; collect shards are added up."""
    changed: dict[str, list[Any]]
    run_id: str
    finished: str

    @model_validator(mode="before")
    @classmethod
    def _with_state(cls, row: dict[str, Any]) -> dict[str, Any]:
        return row | {"state": row.get("state") or _state(row)}


def _state(row: dict[str, Any]) -> State:
    if row["promoted"]:
        return "promoted" if row["generation"] else "first"
    if row["reason"].startswith("abandoned"):
        return "abandoned"
    if row["verdict"].get("passed"):
        return "passed"
    return "unjudged" if row["verdict"].get("unjudged") else "rejected"


def gate_scores(rows: Iterable[Row]) -> list[str]:
    """The scores that a gate compared, and for which it recorded the champion's value."""
    return list(dict.fromkeys(str(row.score) for row in rows if row.score in row.champion_scores))


def as_they_stand(rows: Iterable[Row], registry: Registry) -> list[Row]:
    """A stored row tells of the decision. One that waited may have stopped waiting since."""
    withdrawn, trials = registry.withdrawn(), registry.canaries()
    crowned = {event.champion for event in registry.history}

    def now(row: Row) -> Row:
        if row.generation in withdrawn:
            return row.model_copy(update={"state": "withdrawn"})
        if row.state == "canary":
            row = _after_trial(row, trials.get(row.generation))
        if row.state != "waiting" or row.generation in registry.waiting:
            return row
        approved = row.generation in crowned
        state = "approved" if approved else "passed"
        return row.model_copy(update={"state": state, "promoted": approved})

    return list(map(now, rows))


def _after_trial(row: Row, trial: Canary | None) -> Row:
    if not trial:  # It lost its place in the queue.
        state = "passed" if row.verdict.get("passed") else "unjudged"
        return row.model_copy(update={"state": state})
    ended = {"worse": "rejected", "better": "passed", None: "undecided"}[trial.found]
    state = {"running": "canary", "withdrawn": ended}.get(trial.state, trial.state)
    reason = f"{row.reason}; as a canary, {trial.reason}" if trial.ended else row.reason
    update = {"state": state, "promoted": state == "promoted", "reason": reason}
    return row.model_copy(update=update)


def build_row(line: Line, decision: Decision) -> Row:
    """Sums up a generation from its stages' manifests."""
    generation = decision.generation
    plan, train = line.manifest(generation, "plan"), line.manifest(generation, "train")
    shards = line.store.manifests(line.store.ids_under(line.id(generation, "collect-")))
    # Generation 0 is champion from the start, and evaluated by the first evaluate step.
    evaluation = line.find(generation, "evaluate")
    found = evaluation.summary if evaluation else {"scores": {}, "verdict": {}}
    planned, trained = plan.result(Plan), train.result(Trained)
    collected = [shard.result(Episodes) for shard in shards]
    seconds = {"collect": sum(shard.seconds for shard in shards), "train": train.seconds}
    return Row(
        generation=generation,
        promoted=decision.promoted,
        state="canary" if decision.canary_share else "waiting" if decision.waits else None,
        reason=decision.reason,
        params_sha256=trained.params_sha256,
        parent=planned.parent,
        **{key: found[key] for key in EVALUATED if key in found},
        losses=trained.losses,
        episodes=sum(shard.episodes for shard in collected),
        collected_steps=sum(shard.steps for shard in collected),
        env_steps=trained.env_steps,
        replay_size=trained.replay_size,
        updates=trained.updates,
        seconds=seconds | {"evaluate": evaluation.seconds if evaluation else 0.0},
        changed=planned.changed,
        run_id=decision.run_id,
        finished=(evaluation or train).created,
    )


def first_decision(run_id: str) -> Decision:
    return Decision(generation=0, promoted=True, reason="the first champion", run_id=run_id)


def infer_decision(line: Line, registry: Registry, generation: int) -> Decision:
    """The decision on a generation whose `promote` manifest is lost, or not yet written."""
    if generation == registry.latest:
        return registry.decision
    if generation == 0:
        return first_decision(line.manifest(0, "train").run_id)
    evaluation = line.manifest(generation, "evaluate")
    decision = {"generation": generation, "reason": evaluation.summary["verdict"]["reason"]}
    for event in registry.history:
        if (event.action, event.champion, event.who[:4]) == ("promote", generation, "run "):
            return Decision(**decision, promoted=True, run_id=event.who[4:])
    if trial := registry.canaries().get(generation):
        decision["canary_share"] = trial.share
    waits = generation in registry.waiting
    return Decision(**decision, promoted=False, run_id=evaluation.run_id, waits=waits)


def read_rows(line: Line, registry: Registry, *, save: bool = False) -> list[Row]:
    """Every generation's row, less those of which too much is lost."""

    def read(number: int) -> dict[str, Any] | None:
        with line.store.skip_damaged():
            find = line.find if number == registry.latest else line.manifest
            if decided := find(number, "promote"):
                return decided.summary
        with line.store.skip_damaged():
            return build_row(line, infer_decision(line, registry, number)).model_dump()
        return None

    rows = by_generation(line, "rows", registry.latest, read, save=save)
    shown = (row | {"changed": shareable_changes(row["changed"])} for row in rows if row)
    return as_they_stand(map(Row.model_validate, shown), registry)
