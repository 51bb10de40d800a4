"""The history commands' output for a person."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

from rich.console import Console
from rich.filesize import decimal

from sparring.cli.common import table
from sparring.reporting.units import counted, harmless
from sparring.store.code_diff import CodeDiff
from sparring.store.lineage import Lineage
from sparring.store.records.registry import Registry
from sparring.store.upkeep.named_files import SHORT
from sparring.store.upkeep.prune import Deletion, Pruning
from sparring.store.upkeep.repair import Action
from sparring.store.upkeep.verify import Findings

FILES_SHOWN = 40


def standing(line: str, registry: Registry) -> str:
    return (
        f"The champion is {line}@{registry.champion}{' (pinned)' * registry.pinned}. "
        f"Training goes on from {line}@{registry.head}."
        + (f" The canary is {line}@{registry.canary.generation}." if registry.canary else "")
    )


def print_history(out: Console, line: str, registry: Registry) -> None:
    rows = []
    for event in registry.history:
        moved = event.previous not in (None, event.champion)
        champion = f"{event.previous} -> {event.champion}" if moved else event.champion
        moves = [champion, event.head, ranges(event.withdrawn)]
        rows.append([event.when, event.action, *moves, event.who, event.reason])
    out.print(table(["when", "action", "champion", "head", "withdrawn", "who", "why"], rows))
    out.print(standing(line, registry))


def print_findings(out: Console, findings: Findings) -> None:
    for problem in findings.problems.values():
        out.print(problem)
    parts = [f"{findings.objects:,} objects ({decimal(findings.size)}) match their checksums."]
    if findings.pruned:
        parts.append(f"Pruned: {findings.pruned:,}.")
    if findings.leftovers:
        parts.append(f"Left by unfinished attempts, and harmless: {findings.leftovers:,}.")
    out.print(" ".join(parts))


def print_repair(out: Console, actions: Sequence[Action], *, applied: bool) -> None:
    for each in actions:
        out.print(f"{each.action}: {each.key}: {each.detail}.")
    if not actions:
        out.print("There is nothing to repair.")
    elif applied:
        out.print("Done. What was set aside is in the store's folder damaged/.")
    else:
        out.print("Nothing was changed. --yes does this.")


def print_pruning(out: Console, pruning: Pruning, *, applied: bool) -> None:
    kept, kinds = defaultdict(list), defaultdict(list)
    for manifest_id, why in pruning.kept.items():
        kept[why].append(int(manifest_id.split("/")[1]))
    for deletion in pruning.deletions:
        kinds[deletion.kind].append(deletion)
    out.print(table(["checkpoints kept", "why"], [[ranges(kept[why]), why] for why in kept]))
    out.print()
    if not kinds:
        out.print("There is nothing to delete.")
        return
    rows = [[kind, *_totals(deletions)] for kind, deletions in kinds.items()]
    out.print(
        table(["deleted" if applied else "to delete", "generations", "objects", "size"], rows)
    )
    size = decimal(pruning.size)
    out.print(f"\nFreed {size}." if applied else f"\nNothing was deleted. --yes frees {size}.")


def _totals(deletions: Sequence[Deletion]) -> list[str]:
    folders = (deletion.id.split("/")[1] for deletion in deletions)
    return [
        ranges(int(folder) for folder in folders if folder.isdecimal()),
        f"{sum(len(deletion.keys) for deletion in deletions):,}",
        decimal(sum(deletion.size for deletion in deletions)),
    ]


def print_lineage(out: Console, lineage: Lineage, files: list[dict[str, Any]]) -> None:
    own = lineage.checkpoints[0]
    marks = " (champion)" * own["champion"] + " (pruned)" * own["pruned"]
    out.print(own["reference"] + marks, style="bold")
    out.print(table(None, [fact for fact in _facts(own, lineage) if fact[1]]))
    out.print()
    columns = ["id", "created", "run_id", "code_version", "image"]
    steps = [*(lineage.datasets[each] for each in own["datasets"] + own["held_out"]), *own["steps"]]
    rows = [[step[column] for column in columns] for step in steps]
    out.print(table(["step", "finished", "run", "code", "image"], rows))
    if ancestors := lineage.checkpoints[1:]:
        out.print()
        header = ["ancestor", "verdict", "episodes", "datasets", "recipe", "trained in", "changed"]
        out.print(table(header, map(_ancestor, ancestors)))
    if files:
        out.print()
        out.print(table(["data file", "version", "read by"], map(_file, files[-FILES_SHOWN:])))
        if earlier := len(files[:-FILES_SHOWN]):
            out.print(f"{earlier:,} more are not shown. --json lists them all.")
    if lineage.missing:
        out.print(f"\nThe trail ends at {lineage.missing}, which is not in this store.")
    for newer, older in pairwise(lineage.checkpoints):
        if newer["code"] != older["code"]:
            command = f"sparring lineage {newer['reference']} --diff {older['reference']}"
            out.print(f"\nTo see the latest change of your code, run: {command}")
            break


def print_code_diff(difference: CodeDiff) -> None:
    """Past the console, which would expand tabs, so that the output is a patch."""
    if not difference.files:
        print(f"{difference.before} and {difference.after} have the same code.")
    for file in difference.files:
        print(harmless(file.diff or f"{file.name} was {file.change}: {file.note}.\n"), end="")


def _facts(own: dict[str, Any], lineage: Lineage) -> list[list[str]]:
    data = [lineage.datasets[each]["summary"] for each in own["datasets"]]
    files, episodes, skipped = (
        sum(each.get(count, 0) for each in data) for count in ("files", "episodes", "skipped")
    )
    read = counted(files, "file") + f"; {counted(skipped, 'record')} skipped" * bool(skipped)
    if any(each.get("steps", 1) or each.get("rows") for each in data):
        read = f"{counted(episodes, 'episode')} from {read}"
    replay = ranges(own["replay"])
    held_out = []
    for each in own["datasets"] + own["held_out"]:
        summary = lineage.datasets[each]["summary"]
        if each in own["held_out"] and summary["files"]:
            held_out.append(f"{counted(summary['files'], 'file')} in {each}")
        elif rows := summary.get("steps" if each in own["held_out"] else "held_out"):
            held_out.append(f"{counted(rows, 'row')} in {each}")
    return [
        ["parameters", own["params_sha256"]],
        ["parent", own["parent"] or f"none: {'imported' if own['imported'] else _verdict(own)}"],
        ["imported", own["imported"] and "from {origin} by {who}".format(**own["imported"])],
        ["your code", own["code"]],
        ["verdict", f"{_verdict(own)}: {own['reason']}"],
        ["scores", ", ".join(f"{name} {score:.3g}" for name, score in own["scores"].items())],
        [
            "collected",
            own["collector"] and f"{counted(own['episodes'], 'episode')} by {own['collector']}",
        ],
        [
            "replay",
            replay and f"the episodes of generation{'s' * (len(own['replay']) > 1)} {replay}",
        ],
        ["data", read if data else ""],
        ["held out", ", ".join(held_out)],
        ["recipe", f"{own['recipe_sha256']}, seed {own['seed']}"],
        ["changed", _changes(own)],
        *(
            [event["action"], f"{event['when']} by {event['who']}: {event['reason']}".rstrip(": ")]
            for event in own["history"]
        ),
    ]


def _file(file: dict[str, Any]) -> list[str]:
    readers = " to ".join(dict.fromkeys([file["first"], file["last"]]))
    return [file["name"], file["version"][:SHORT], readers + " (held out)" * file["held_out"]]


def _ancestor(checkpoint: dict[str, Any]) -> list[object]:
    return [
        checkpoint["reference"],
        _verdict(checkpoint),
        f"{checkpoint['episodes']:,}",
        len(checkpoint["datasets"]),
        checkpoint["recipe_sha256"][:8],
        next(step["run_id"] for step in checkpoint["steps"] if step["stage"] == "train"),
        _changes(checkpoint),
    ]


def _verdict(checkpoint: dict[str, Any]) -> str:
    if checkpoint["generation"] == 0:
        if checkpoint["baseline"]:
            return f"the baseline {checkpoint['baseline']}"
        return "forked" if checkpoint["parent"] else "untrained"
    return str(checkpoint["state"])


def _changes(checkpoint: dict[str, Any]) -> str:
    return "\n".join(
        f"{key}: {' -> '.join(json.dumps(value, ensure_ascii=False) for value in change)}"
        for key, change in checkpoint["changed"].items()
    )


def ranges(numbers: Iterable[int]) -> str:
    """Such as `1-4, 7`."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
