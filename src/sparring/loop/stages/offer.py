"""`sparring import`: a checkpoint that was trained elsewhere becomes the run's generation."""

from pathlib import Path

from sparring.common.errors import ConflictError, InputError
from sparring.data.sources import printable
from sparring.loop.agents import load_agent
from sparring.loop.continuity import space_changes
from sparring.loop.generation import Generation, recipe_changes, write_plan
from sparring.loop.run import Run, provenance
from sparring.loop.stages.ingest import adopt_checkpoint, fitting_checkpoint
from sparring.loop.stages.train import commit_checkpoint
from sparring.methods.socket import open_method
from sparring.store.records.plan import Plan
from sparring.store.records.results import Trained
from sparring.store.upkeep.history import whoami


def offer(run: Run, path: str) -> None:
    """Plans the generation and gives it its checkpoint. The other stages then go on as ever.

    `path` is absolute, or else the reference of a checkpoint in the store.
    """
    line, number = run.line, run.first
    if line.find(number, "plan"):
        raise InputError(
            f"Generation {number} of '{line.name}' is unfinished. Finish it with `sparring run`, "
            f"or give it up with `sparring abandon {line.name}`; then import."
        )
    registry, out = line.registry(), line.store.attempt(line.id(number, "train"))
    method, held_out = open_method(run.recipe, line.store), run.held_out
    if Path(path).is_absolute():
        source, written = None, method.import_checkpoint(Path(path), out)
        digest = written.params_sha256
    else:
        source, written = fitting_checkpoint(run.recipe, line.store, path, path), None
        if changes := space_changes(load_agent(line.store, source.id), method):
            raise InputError(
                f"{path} was trained with other observations or actions: {'; '.join(changes)}. "
                f"To train on from its weights, start a new line with start_from={path}"
            )
        method.require_buildable(source, list(recipe_changes(source, run.recipe)))
        digest = source.result(Trained).params_sha256
        if held_out and run.recipe.holds_out_rows:  # The other line may have trained on them.
            from sparring.loop.held_rows import hold_out_rows

            origin = provenance(run.recipe, run.id)
            held_out = hold_out_rows(line, run.recipe, source, run.datasets, origin)
    plan = Plan(
        parent=source.id if source else None,
        champion=registry.champion,
        collector=None,
        datasets=run.datasets,  # A referee may hold some of them out.
        held_out=held_out,
        replay=[],
        rollbacks=registry.rollbacks(),
        changed=recipe_changes(line.manifest(registry.head, "plan"), run.recipe),
        imported={"origin": printable(path), "sha256": digest, "who": whoami()},
    )
    write_plan(line, number, run, plan)
    work = Generation(line, number, run.id)
    if work.manifest("plan").run_id != run.id:
        out.discard()
        raise ConflictError(f"Another run has begun generation {number}. Import when it is over.")
    if written:
        commit_checkpoint(work, out, written, [])
    else:
        adopt_checkpoint(work, {})
