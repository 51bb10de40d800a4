"""A line's history and upkeep: its lineage, moving its champion, verify, repair and prune."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import (
    JsonOption,
    LineArgument,
    ReferenceArgument,
    StoreOption,
    console,
    emit,
    open_line,
    open_store,
)
from sparring.common.errors import CorruptError

if TYPE_CHECKING:
    from sparring.store.line import Line
    from sparring.store.records.registry import Registry
    from sparring.store.upkeep.history import Outcome

commands = typer.Typer()

ReasonOption = Annotated[
    str, typer.Option(metavar="TEXT", help="Why you do this, for the line's history.")
]


@commands.command()
def lineage(
    reference: ReferenceArgument,
    diff: Annotated[
        str | None,
        typer.Option(
            metavar="REFERENCE",
            help="Show instead how your code has changed since this checkpoint. A bare number is "
            "a generation of the same line.",
        ),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where a checkpoint and its data came from, or how its code differs from another's."""
    from sparring.cli.history_text import print_code_diff, print_lineage
    from sparring.store.code_diff import diff_code
    from sparring.store.data_files import files_behind
    from sparring.store.line import resolve
    from sparring.store.lineage import trace

    line, generation = resolve(open_store(store), reference)
    if diff is None:
        found = trace(line, generation)
        files = [
            file | {"held_out": use == "held_out"}
            for use in ("held_out", "datasets")
            for read in [{each["reference"]: each[use] for each in reversed(found.checkpoints)}]
            for file in files_behind(line.store, read)
        ]
        result = asdict(found) | {"files": files}
        emit(as_json, result, lambda out: print_lineage(out, found, files))
        return
    earlier = resolve(line.store, f"{line.name}@{diff}" if diff.isdecimal() else diff)
    difference = diff_code(earlier, (line, generation))
    emit(as_json, asdict(difference), lambda _: print_code_diff(difference))


@commands.command()
def history(line: LineArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show who moved a line's champion, when and why."""
    from sparring.cli.history_text import print_history

    registry = open_line(store, line).registry()
    events = [event.model_dump() for event in registry.history]
    result = _standing(line, registry) | {"history": events}
    emit(as_json, result, lambda out: print_history(out, line, registry))


@commands.command()
def promote(
    reference: ReferenceArgument,
    reason: ReasonOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a generation the champion. Training goes on from where it was."""
    from sparring.store.line import resolve
    from sparring.store.upkeep.history import promote

    line, generation = resolve(open_store(store), reference)
    outcome, advice = promote(line, generation, reason), ""
    if outcome[0].head != generation:
        advice = (
            f"\nTo train on from the champion instead, run: sparring rollback {line.name} "
            f"--head-only --to {generation}"
        )
    _move(as_json, line, outcome, advice)


@commands.command()
def approve(
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="LINE@7, or LINE for the newest that waits.")
    ],
    reason: ReasonOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Promote a challenger that has passed the gate and waits."""
    from sparring.store.line import resolve
    from sparring.store.upkeep.history import approve

    line, generation = resolve(open_store(store), reference)
    _move(as_json, line, approve(line, generation if "@" in reference else None, reason))


@commands.command()
def rollback(
    line: LineArgument,
    to: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="The generation to go to. Default: the champion before or, with --head-only, "
            "the present one.",
        ),
    ] = None,
    head_only: Annotated[
        bool, typer.Option("--head-only", help="Move training back, and leave the champion.")
    ] = False,
    reason: ReasonOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to an earlier generation: make it the champion, and train on from it."""
    from sparring.store.upkeep.history import rollback

    opened = open_line(store, line)
    _move(as_json, opened, rollback(opened, reason, to, head_only=head_only))


@commands.command("unpin", help="Let the champion change again.")
@commands.command("pin", help="Keep the champion where it is. Training and evaluation go on.")
def pin(
    context: typer.Context,
    line: LineArgument,
    reason: ReasonOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    from sparring.store.upkeep.history import set_pinned

    _tell(as_json, line, set_pinned(open_line(store, line), context.info_name == "pin", reason))


@commands.command()
def verify(line: LineArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check every checksum of a line. Exits 1 if an object is damaged or missing."""
    from rich.progress import Progress

    from sparring.cli.history_text import print_findings
    from sparring.store.upkeep.verify import verify

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("verify", total=None)
        found = verify(
            open_line(store, line), lambda n, of: bar.update(task, completed=n, total=of)
        )
    result = {
        "line": line,
        "ok": not found.problems,
        "objects": found.objects,
        "bytes": found.size,
        "pruned": found.pruned,
        "leftovers": found.leftovers,
        "problems": [{"key": key, "problem": text} for key, text in found.problems.items()],
    }
    emit(as_json, result, lambda out: print_findings(out, found))
    if count := len(found.problems):
        raise CorruptError(
            f"'{line}' has {count} damaged or missing object{'s' * (count > 1)}. "
            f"See: sparring repair {line}"
        )


@commands.command()
def repair(
    line: LineArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Repair. Without it, only show.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mend a damaged line. Damaged objects are set aside, and nothing is deleted."""
    from sparring.cli.history_text import print_repair
    from sparring.loop.delivery import deliver_by_hand
    from sparring.loop.repair import repair_line

    actions = repair_line(open_line(store, line), apply=yes)
    result = {"line": line, "applied": yes, "actions": [asdict(action) for action in actions]}
    emit(as_json, result, lambda out: print_repair(out, actions, applied=yes))
    if yes and actions:  # The champion may have moved, or lost its export.
        deliver_by_hand(open_line(store, line), None)


@commands.command()
def prune(
    line: LineArgument,
    keep: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many of the newest generations stay whole. Default: the recipe's "
            "retention.keep_generations, or 10.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without it, only show.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete old checkpoints and episodes. Champions, the replay and manifests stay."""
    from sparring.cli.history_text import print_pruning
    from sparring.store.upkeep.prune import default_keep, prune

    opened = open_line(store, line)
    keep = keep or default_keep(opened)
    pruning = prune(opened, keep, apply=yes)
    result = {
        "line": line,
        "keep": keep,
        "applied": yes,
        "bytes": pruning.size,
        "deleted": [
            {"id": each.id, "kind": each.kind, "objects": len(each.keys), "bytes": each.size}
            for each in pruning.deletions
        ],
        "kept": [{"id": each, "reason": why} for each, why in pruning.kept.items()],
    }
    emit(as_json, result, lambda out: print_pruning(out, pruning, applied=yes))


def _standing(line: str, registry: "Registry") -> dict[str, Any]:
    return {"line": line} | registry.model_dump(include={"champion", "head", "pinned"})


def _move(as_json: bool, line: "Line", outcome: "Outcome", advice: str = "") -> None:
    from sparring.loop.delivery import deliver_by_hand

    _tell(as_json, line.name, outcome, advice)
    deliver_by_hand(line, outcome[1])


def _tell(as_json: bool, line: str, outcome: "Outcome", advice: str = "") -> None:
    from sparring.cli.history_text import standing

    registry, event = outcome
    result = _standing(line, registry) | {"event": event and event.model_dump()}
    text = standing(line, registry) if event else f"Nothing changed. {standing(line, registry)}"
    emit(as_json, result, text + advice)
