"""Withdrawing a data file, and what was trained on it: forget."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.cli.common import JsonOption, LineArgument, StoreOption, console, emit, open_line
from sparring.cli.history import ReasonOption

if TYPE_CHECKING:
    from sparring.store.upkeep.forget import Forgetting

commands = typer.Typer()


@commands.command()
def forget(
    line: LineArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A data file or folder, by its path or the end of its path."
        ),
    ],
    version: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HASH",
            help="Of a file that changed or grew, only this version, as `lineage` shows it, or "
            "`all`. It may be repeated.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Withdraw. Without it, only show.")] = False,
    reason: ReasonOption = "",
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Withdraw a data file and all that was trained on it. Training goes on from before it."""
    from sparring.loop.delivery import deliver_by_hand
    from sparring.store.upkeep.forget import Forgetting, finish_forgetting, require_idle

    opened = open_line(store, line)
    if yes:
        require_idle(opened)
        if finish_forgetting(opened):
            console(stderr=True).print("An earlier `forget` had been cut off, and is now finished.")
    plan = Forgetting.of(opened, file, version or ())
    found, done = _summary(plan) | {"applied": yes}, plan.is_done()
    champion, lines = _about_champion(plan), list(_lines(plan, found, done))
    if yes:
        plan.require_possible()
        if champion:
            console(stderr=True).print(f"warning: {champion}")
        plan.apply(f"forgot {file}: {reason}" if reason else f"forgot {file}")
        lines += ["No later run reads these bytes."] * (not done)
    elif not done:
        lines = [
            *filter(None, [champion]),
            *lines,
            "Nothing was changed. --yes does this for good.",
        ]
    emit(as_json, found, "\n".join([*lines, *_elsewhere(found)]))
    if yes and (after := opened.find_registry()):
        news = after.history[len(plan.registry.history) :] if plan.registry else []
        deliver_by_hand(opened, next((event for event in news if event.withdrawn), None))


def _summary(plan: "Forgetting") -> dict[str, Any]:
    files = [each.model_dump(include={"name", "version"}) for each in plan.files]
    return {
        "line": plan.line.name,
        "files": files,
        "repeated_in": plan.repeats(),
        "datasets": plan.stored,
        "generations": plan.generations,
        "takes_champion": plan.takes_champion,
        "champion": plan.champion,
        "head": plan.head,
        "other_lines": plan.other_lines(),
        "copies_in_code": plan.copies_in_code(),
        "unlisted": plan.unlisted(),
    }


def _about_champion(plan: "Forgetting") -> str | None:
    from sparring.store.decisions.in_force import is_served

    if not (plan.registry and plan.takes_champion):
        return None
    line, lost = plan.line, f"This takes the champion, {plan.line.name}@{plan.registry.champion}."
    if plan.champion is None or not is_served(line, plan.registry, plan.champion):
        return f"{lost} No trained champion is left, so servers stop until the next promotion."
    return f"{lost} {line.name}@{plan.champion} takes its place."


def _lines(plan: "Forgetting", found: dict[str, Any], done: bool) -> Iterator[str]:
    from sparring.cli.history_text import FILES_SHOWN, ranges
    from sparring.store.upkeep.named_files import described

    yield "Forgotten already:" if done else "Forgotten:" if found["applied"] else "To forget:"
    yield from (f"  {described(file)}" for file in plan.files[:FILES_SHOWN])
    if more := len(plan.files[FILES_SHOWN:]):
        yield f"  and {more:,} more"
    if done:
        return
    if names := found["repeated_in"]:
        yield f"Other files that hold the same rows, and lose them: {len(names):,}."
        yield from (f"  {name}" for name in names[:FILES_SHOWN])
    if plan.head is None:
        yield (
            f"No checkpoint of '{plan.line.name}' can stay, so the whole line is deleted: "
            f"{len(found['generations']):,} generations with their scores, and all its data and "
            "reports. The next run begins it again, from what the sources still hold."
        )
        return
    if count := len(found["datasets"]):
        yield (
            f"Datasets that go: {count:,}. The next run reads their other files again, if the "
            "sources still hold them."
        )
        yield (
            "Also deleted: the reports and failures' causes since then, evaluations' episodes on "
            "this data, and an unfinished generation that needs any of it."
        )
    if found["generations"]:
        yield (
            f"Generations that go, with their checkpoints, episodes and exports: "
            f"{ranges(found['generations'])}."
        )
    yield f"Training goes on from {plan.line.name}@{plan.head}."


def _elsewhere(found: dict[str, Any]) -> Iterator[str]:
    if others := found["other_lines"]:
        yield (
            "These lines have read the same bytes, or go on from a checkpoint that has, and each "
            f"needs its own `forget`: {', '.join(others)}."
        )
    for name in found["copies_in_code"]:
        yield f"Your stored code has a copy. To remove it, run: sparring scrub {shlex.quote(name)}"
    for dataset in found["unlisted"]:
        yield f"The list of the files in {dataset} is lost, so it could not be searched."
