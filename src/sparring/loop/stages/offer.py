"""`sparring import`: a checkpoint that was trained elsewhere becomes the run's generation."""

from pathlib import Path

from sparring.data.sources import printable
from sparring.errors import ConflictError, InputError
from sparring.loop.generation import Generation, recipe_changes, write_plan
from sparring.loop.run import Run
from sparring.loop.stages.train import commit_checkpoint
from sparring.methods.socket import open_method
from sparring.store.records.plan import Plan
from sparring.store.upkeep.history import whoami


def offer(run: Run, path: str) -> None:
    """Plans the generation and gives it its checkpoint. The other stages then go on as ever."""
    line, number = run.line, run.first
    if line.find(number, "plan"):
        raise InputError(
            f"Generation {number} of '{line.name}' is unfinished. Finish it with `sparring run`, "
            f"or give it up with `sparring abandon {line.name}`; then import."
        )
    registry, out = line.registry(), line.store.attempt(line.id(number, "train"))
    written = open_method(run.recipe, line.store).import_checkpoint(Path(path), out)
    plan = Plan(
        parent=None,
        champion=registry.champion,
        collector=None,
        datasets=run.datasets,  # A referee may hold some of them out.
        replay=[],
        rollbacks=registry.rollbacks(),
        changed=recipe_changes(line.manifest(registry.head, "plan"), run.recipe),
        imported={"origin": printable(path), "sha256": written.params_sha256, "who": whoami()},
    )
    write_plan(line, number, run, plan)
    work = Generation(line, number, run.id)
    if work.manifest("plan").run_id != run.id:
        out.discard()
        raise ConflictError(f"Another run has begun generation {number}. Import when it is over.")
    commit_checkpoint(work, out, written, [])
