"""`sparring compare`: checkpoints of one line or several, on fresh seeds or in a round robin."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.agents import Agent
from sparring.loop.comparison import rank_checkpoints
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import Recipe
from sparring.reporting.units import number
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store
from sparring.store.upkeep.gone import gone, has_checkpoint
from sparring.tools.match import load_player

MOST_CHECKPOINTS = 50

_OTHER_TASK = ("env.name", "env.id", "env.size", "env.komi")


def compare(
    store: Store,
    references: Sequence[str],
    overrides: Sequence[str] = (),
    pairs: int = 200,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
    world: str | None = None,
) -> dict[str, Any]:
    """`world` names the checkpoint whose recipe scores all. By default it is the lines' newest."""
    if not 0 < len(references) <= MOST_CHECKPOINTS:
        raise InputError(f"Name 1 to {MOST_CHECKPOINTS} checkpoints, such as LINE@3 LINE@latest.")
    loaded = {each.name: each for each in (load_player(store, r, overrides) for r in references)}
    checkpoints = list(loaded.values())
    reference = world or _newest(store, {each.manifest.line for each in checkpoints})
    judge = loaded.get(reference) or load_player(store, reference, overrides)
    for each in checkpoints:
        _require_comparable(each, judge, was_named=bool(world))
    ranking, score, lower_is_better, other_ways, note = rank_checkpoints(
        store, judge, checkpoints, pairs, Seed(seed, "compare"), progress, every_form=True
    )
    caveats = _other_worlds(checkpoints, judge) + [f"In this comparison, {note}."] * bool(note)
    for way, other in other_ways.items():
        scores = ", ".join(f"{each.reference} {number(each.score)}" for each in other.places)
        caveats.append(
            f"Each checkpoint is played with the code of {judge.name} and its own params. With "
            f"{way}, the scores are {scores}. A best is named only if it leads both ways. Put the "
            "keys that describe the world under evaluate.params."
        )
    agreed = all(other.best == ranking.best for other in other_ways.values())
    return {
        "world": {"reference": judge.name, "settings": _shared(judge.recipe)},
        "score": score,
        "lower_is_better": lower_is_better,
        "pairs": pairs,
        "seed": seed,
        "ranking": [asdict(each) for each in ranking.places],
        "differences": [asdict(each) | {"shown": each.shown} for each in ranking.differences],
        "best": ranking.best if agreed else None,
        "caveats": caveats,
    }


def _newest(store: Store, lines: set[str]) -> str:
    """It depends on the lines alone, not on their order or on which generations are compared."""
    found = [_last_scored(Line(store, name)) for name in lines]
    newest = max(found, key=lambda each: (each.created, each.line))
    return f"{newest.line}@{newest.generation}"


def _last_scored(line: Line) -> Manifest:
    """The checkpoint of the newest generation whose recipe has proved that it can score."""
    registry, lost = line.registry(), gone(line)
    for generation in range(registry.latest, registry.champion, -1):
        found = line.store.find_undamaged(line.id(generation, "evaluate"))
        kept = has_checkpoint(lost, line.id(generation, "train"), to_train=False)
        if kept and found and found.summary["scores"]:
            return line.manifest(generation, "train")
    return line.manifest(registry.champion, "train")


def _require_comparable(checkpoint: Agent, judge: Agent, was_named: bool) -> None:
    ours, theirs = checkpoint.recipe, judge.recipe
    changed = changed_keys(ours.to_json(), theirs.to_json())
    # Only Sparring's own episodes can play the agent of any method.
    judgings = (each.runs_in_process and each.evaluate.judging for each in (ours, theirs))
    any_method = all(judging and judging.plays_episodes for judging in judgings)
    any_task = was_named or checkpoint.manifest.line == judge.manifest.line
    for key in (*["method"] * (not any_method), *_OTHER_TASK * (not any_task)):
        if key in changed and None not in changed[key]:
            raise InputError(
                f"{checkpoint.name} and {judge.name} do not share a task: {key} is "
                f"{changed[key][0]!r} and {changed[key][1]!r}."
            )
    if differences := checkpoint.differences(judge):
        raise InputError(
            f"{checkpoint.name} cannot be scored in the world of {judge.name}, since their inputs "
            f"or outputs mean something else: {'; '.join(differences)}. Leave it out, or name a "
            "world that fits all with --world REFERENCE."
        )


def _shared(recipe: Recipe) -> dict[str, Any]:
    """Its world, less what each checkpoint brings along."""
    return {key: value for key, value in recipe.world_settings().items() if key != "params"}


def _other_worlds(checkpoints: list[Agent], judge: Agent) -> list[str]:
    """Names the checkpoints that their own recipes would have scored otherwise."""

    def scoring(recipe: Recipe) -> dict[str, Any]:
        gate = recipe.evaluate.gate.model_dump(include={"score", "lower_is_better"})
        return _shared(recipe) | {"evaluate.gate": gate}

    names: dict[str, list[str]] = {}
    for each in checkpoints:
        if keys := ", ".join(sorted(changed_keys(scoring(each.recipe), scoring(judge.recipe)))):
            names.setdefault(keys, []).append(each.name)
    return [
        f"The world of {judge.name} scores all, and differs from that of {', '.join(own)} in "
        f"{keys}. --world REFERENCE chooses another."
        for keys, own in names.items()
    ]
