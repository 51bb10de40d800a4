"""A generation as its stages see it, and the plan that fixes it when it starts."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sparring.common.errors import ConflictError
from sparring.common.seeds import Seed
from sparring.loop.run import Run, provenance
from sparring.loop.table import STAGES
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.store import Attempt
from sparring.store.upkeep.gone import pruned_ids

if TYPE_CHECKING:
    from sparring.experience.base import Experience

_ABOUT_THE_RUN = ("name", "generations", "store", "start_from", "notify")


class Generation:
    """A planned generation. Its recipe is the plan's, which may be older than the run's."""

    def __init__(self, line: Line, number: int, run_id: str) -> None:
        self.line = line
        self.store = line.store
        self.number = number
        self.run_id = run_id
        manifest = line.manifest(number, "plan")
        self.plan = manifest.result(Plan)
        self.recipe = stored_recipe(line.store, manifest.recipe)

    def other(self, number: int) -> "Generation":
        return Generation(self.line, number, self.run_id)

    def id(self, step: str) -> str:
        return self.line.id(self.number, step)

    def find(self, step: str) -> Manifest | None:
        return self.line.find(self.number, step)

    def manifest(self, step: str) -> Manifest:
        return self.line.manifest(self.number, step)

    def seed(self, *stage: int | str) -> Seed:
        return Seed(self.recipe.seed, self.number, *stage)

    def progress(self, step: str) -> Callable[..., None]:
        return events.progress(step, self.number)

    def attempt(self, step: str) -> Attempt:
        return self.store.attempt(self.id(step))

    def commit(
        self, attempt: Attempt, stage: str, inputs: Iterable[str], summary: dict[str, Any]
    ) -> Manifest:
        """Publishes a stage's work, which always has the plan among its inputs."""
        for entry in STAGES:
            if entry.name == stage:  # A manifest cannot be changed, so it is checked first.
                entry.result.model_validate(summary)
        origin = provenance(self.recipe, self.run_id)
        return attempt.commit(origin, stage, self.number, [self.id("plan"), *inputs], summary)

    @cached_property
    def experience(self) -> "Experience":
        """The datasets of the plan, and the replay window less what has been pruned."""
        from sparring.experience.base import Experience

        gone = pruned_ids(self.line) if self.plan.replay else set()
        prefixes = tuple(self.line.id(number, "collect-") for number in self.plan.replay)
        named = {shard for prefix in prefixes for shard in self.store.ids_under(prefix)}
        if prefixes[1:] and self.plan.parent:  # A listing does not show a lost manifest.
            inputs = self.store.manifest(self.plan.parent).inputs
            named.update(each for each in inputs if each.startswith(prefixes))
        shards = sorted(named - gone)
        read = self.store.manifests
        datasets, held_out = read(self.plan.datasets), read(self.plan.held_out)
        return Experience(self.store, datasets, read(shards), self.number, held_out)


def open_generation(run: Run, offset: int) -> Generation:
    """The run's `offset`-th generation, planned by whichever step asks first."""
    line, number = run.line, run.first + offset
    if finished := line.find(number, "promote"):
        require_own(finished, run.id)
    elif not line.find(number, "plan"):
        write_plan(line, number, run, next_plan(run, number))
    return Generation(line, number, run.id)


def require_own(finished: Manifest, run_id: str) -> None:
    if finished.run_id != run_id:
        raise ConflictError(
            f"Another run ({finished.run_id}) finished generation {finished.generation} of "
            f"'{finished.line}' first, so this one stops. Nothing is lost; run one at a time."
        )


def write_plan(line: Line, number: int, run: Run, plan: Plan) -> None:
    inputs = [*filter(None, [plan.parent, plan.collector]), *plan.all_datasets]
    attempt = line.store.attempt(line.id(number, "plan"))
    attempt.commit(provenance(run.recipe, run.id), "plan", number, inputs, plan.model_dump())


def recipe_changes(stored: Manifest, recipe: Recipe) -> dict[str, list[Any]]:
    """The keys in which a recipe differs from a manifest's, as `[before, after]`."""
    # Through the schema, so that a key which a later release added is no change.
    return _changes(recipe_from_json(stored.recipe), recipe)


def _changes(before: Recipe, after: Recipe) -> dict[str, list[Any]]:
    changed = changed_keys(before.to_json(), after.to_json())
    return {
        key: change for key, change in changed.items() if key.split(".")[0] not in _ABOUT_THE_RUN
    }


def next_plan(run: Run, number: int, parent: str | None = None) -> Plan:
    """`parent` is another line's checkpoint, which takes the place of this one's head."""
    line, recipe = run.line, run.recipe
    registry = line.registry()
    head = line.manifest(registry.head, "plan")
    by_champion = recipe.collect.player == "champion"
    collector = parent or line.id(registry.champion if by_champion else registry.head, "train")
    before, window = line.store.manifest(parent) if parent else head, recipe.replay_window
    return Plan(
        parent=parent or line.id(registry.head, "train"),
        champion=registry.champion,
        collector=collector if recipe.collects else None,
        datasets=run.datasets,
        held_out=run.held_out,
        replay=[*_replay_after(line, head), number][-window:] if window else [],
        rollbacks=registry.rollbacks(),
        changed=_changes(stored_recipe(line.store, before.recipe), recipe),
    )


def _replay_after(line: Line, plan: Manifest) -> list[int]:
    """The plan's replay, or the part of it that its generation's segment says is still needed."""
    from sparring.experience.base import SEGMENT

    segment = line.store.find_undamaged(line.id(plan.generation or 0, SEGMENT))
    return (segment and segment.summary.get("replay")) or plan.result(Plan).replay
