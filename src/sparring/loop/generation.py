"""A generation as its stages see it, and the plan that fixes it when it starts."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sparring.common.errors import ConflictError
from sparring.common.seeds import Seed
from sparring.loop.installed import installed_environment
from sparring.loop.run import Run, provenance
from sparring.loop.staleness import edits_to_environment
from sparring.loop.table import STAGES
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.reporting.units import first_few
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.store import Attempt
from sparring.store.upkeep.gone import gone, has_checkpoint, pruned_ids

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
        """Publishes a stage's work, which has the plan among its inputs."""
        for entry in STAGES:
            if entry.name == stage:  # A manifest cannot be changed, so it is checked first.
                entry.result.model_validate(summary)
        origin = provenance(self.recipe, self.run_id)
        return attempt.commit(origin, stage, self.number, [*self._planned_by, *inputs], summary)

    @property
    def _planned_by(self) -> list[str]:
        return [self.id("plan")]

    @cached_property
    def experience(self) -> "Experience":
        """The datasets of the plan, and the replay window less what has been pruned."""
        from sparring.experience.base import Experience

        pruned = pruned_ids(self.line) if self.plan.replay else set()
        prefixes = tuple(self.line.id(number, "collect-") for number in self.plan.replay)
        named = {shard for prefix in prefixes for shard in self.store.ids_under(prefix)}
        if prefixes[1:] and self.plan.parent:  # A listing does not show a lost manifest.
            inputs = self.store.manifest(self.plan.parent).inputs
            named.update(each for each in inputs if each.startswith(prefixes))
        shards = sorted(named - pruned)
        read = self.store.manifests
        datasets, held_out = read(self.plan.datasets), read(self.plan.held_out)
        return Experience(self.store, datasets, read(shards), self.number, held_out)


class Upcoming(Generation):
    """A generation whose parent is still in training, so that its plan is only a forecast.

    The real plan keeps what was collected for it only if it names the same collector and recipe.
    """

    def __init__(self, run: Run, number: int) -> None:
        self.line, self.store = run.line, run.line.store
        self.number, self.run_id = number, run.id
        self.plan, self.recipe = next_plan(run, number), run.recipe

    @property
    def _planned_by(self) -> list[str]:
        return []


def open_ahead(run: Run, offset: int) -> Generation:
    """The run's `offset`-th generation, for a stage that does not wait for the one before."""
    if offset == 0 or run.line.find(run.first + offset, "plan"):
        return open_generation(run, offset)
    open_generation(run, offset - 1)  # Its plan says who collects.
    return Upcoming(run, run.first + offset)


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
    _discard_unwanted_shards(line, number, run.recipe, plan)
    inputs = [*filter(None, [plan.parent, plan.collector]), *plan.all_datasets]
    attempt = line.store.attempt(line.id(number, "plan"))
    attempt.commit(provenance(run.recipe, run.id), "plan", number, inputs, plan.model_dump())


def _discard_unwanted_shards(line: Line, number: int, recipe: Recipe, plan: Plan) -> None:
    """Those that were collected ahead, before a rollback, an import or a change of the recipe."""
    store = line.store
    for shard in store.sound(store.ids_under(line.id(number, "collect-"))):
        if shard.inputs[:1] == [line.id(number, "plan")]:
            continue
        if shard.inputs != [plan.collector] or _changed(shard.recipe, recipe.to_json()):
            store.remove(shard)


def lagged_plan(line: Line, recipe: Recipe, number: int, rollbacks: int) -> Plan | None:
    """With `collect.lag`, the plan before, whose head or champion collects for this generation.

    That is so for a run's first generation too, so results do not depend on where runs end.
    """
    if not recipe.collect.lag or number < 2:
        return None
    before = line.store.find_undamaged(line.id(number - 1, "plan"))
    if not before or (plan := before.result(Plan)).imported or plan.rollbacks != rollbacks:
        return None
    return plan if (plan.parent or "").startswith(f"{line.name}/") else None


def _collector(line: Line, recipe: Recipe, registry: Registry, number: int) -> str:
    by_champion = recipe.collect.player == "champion"
    if before := lagged_plan(line, recipe, number, registry.rollbacks()):
        older = line.id(before.champion or 0, "train") if by_champion else before.parent
        if older and has_checkpoint(gone(line), older, to_train=False):
            return older
    return line.id(registry.champion if by_champion else registry.head, "train")


def recipe_changes(stored: Manifest, recipe: Recipe) -> dict[str, list[Any]]:
    """The keys in which a recipe differs from a manifest's, as `[before, after]`."""
    # Through the schema, so that a key which a later release added is no change.
    return _changes(recipe_from_json(stored.recipe), recipe)


def _changes(before: Recipe, after: Recipe) -> dict[str, list[Any]]:
    return _changed(before.to_json(), after.to_json())


def _changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[Any]]:
    changed = changed_keys(before, after)
    return {
        key: change for key, change in changed.items() if key.split(".")[0] not in _ABOUT_THE_RUN
    }


def next_plan(run: Run, number: int, parent: str | None = None) -> Plan:
    """`parent` is another line's checkpoint, which takes the place of this one's head."""
    line, recipe = run.line, run.recipe
    registry = line.registry()
    head = line.manifest(registry.head, "plan")
    collector = parent or _collector(line, recipe, registry, number)
    before, window = line.store.manifest(parent) if parent else head, recipe.replay_window
    installed = installed_environment(line.store, recipe) if recipe.replay_lasts else {}
    return Plan(
        parent=parent or line.id(registry.head, "train"),
        champion=registry.champion,
        collector=collector if recipe.collects else None,
        datasets=run.datasets,
        held_out=run.held_out,
        replay=[*_replay_after(line, head, recipe, installed), number][-window:] if window else [],
        installed=installed,
        rollbacks=registry.rollbacks(),
        changed=_changes(stored_recipe(line.store, before.recipe), recipe),
    )


def _replay_after(
    line: Line, plan: Manifest, recipe: Recipe, installed: dict[str, str]
) -> list[int]:
    """The plan's replay, or the part of it that its generation's segment says is still needed."""
    from sparring.experience.base import SEGMENT

    if recipe.replay_lasts and plan.result(Plan).replay:
        before = stored_recipe(line.store, plan.recipe)
        then = plan.result(Plan).installed
        edits = [f"the package {n}" for n, now in installed.items() if then.get(n, now) != now]
        if edits := edits + edits_to_environment(line.store, before, recipe):
            text = f"The environment was edited ({first_few(edits)}), so the replay starts anew."
            events.emit("note", message=text)
            return []
    segment = line.store.find_undamaged(line.id(plan.generation or 0, SEGMENT))
    return (segment and segment.summary.get("replay")) or plan.result(Plan).replay
