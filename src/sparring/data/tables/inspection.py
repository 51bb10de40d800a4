"""What logs hold, and a guess at `data.columns`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import yaml

from sparring.data.pieces import Piece
from sparring.data.reader import nothing_usable
from sparring.data.sources import SourceFile
from sparring.data.tables import cells
from sparring.data.tables.files import UnreadableError
from sparring.data.tables.finding import open_log
from sparring.data.tables.minari import Minari
from sparring.data.tables.settings import names_in

_ROLES = {
    "episode": r"(episode|ep|mdp|trajectory|traj|session|game)(_?(id|index|number|no))?",
    "decision": r"(decision|event|request|impression|row)_?(id|uuid)|uuid",
    "step": r"(time_?)?step(_?(id|index))?|t|sequence_number|frame_index",
    "reward": r"rewards?|r|click(ed)?|bought|converted|profit|revenue",
    "probability": r"(action_)?(p|prob|probability|propensity(_score)?|pscore)",
    "terminated": r"(is_)?(terminated|terminals?|terminations?|dones?)",
    "truncated": r"(is_)?(truncated|truncations?|timeouts?)",
    "next_mask": r"next_(action_)?mask([_.].*|\d+)?",
    "mask": r"((action_)?mask|legal)([_.].*|\d+)?",
    "next_observation": r"next_.+|.+_next",
    "action": r"(actions?|act)([_.].*|\d+)?|arm|offer|choice|decision",
}
_MAY_BE_SEVERAL = ("action", "mask", "next_mask", "next_observation")
_OBSERVED = r"(obs|observations?|states?|context|features?)([_.].*|\d+)?"
_BOOKKEEPING = r"(.*_)?(id|index|time|timestamp|date|ts)|unnamed:_\d+"
_OUTCOME = r"(.*[_.])?(rewards?|returns?|outcome|result|after|next|new|final)([_.].*)?"
_BATCH = 4096


@dataclass
class _Column:
    size: int = 0
    """The numbers in a cell; 0 for text."""
    numbers: int = 0
    """The rows that hold them."""
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True

    def add(self, found: cells.Cells, decimal: str | None) -> None:
        self.size = self.size or cells.width(found, decimal)
        if self.size and len(found):
            values = cells.numbers(found, (self.size,), decimal)
            if len(values := values[np.isfinite(values).all(axis=1)]):
                self.numbers += len(values)
                self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
                self.whole &= bool((values == values.round()).all())

    def to_json(self, rows: int) -> dict[str, Any]:
        if not self.numbers:
            return {"kind": "text"}
        kind = "integer" if self.whole else "real"
        bounds = {"min": float(self.low), "max": float(self.high)}
        return {"kind": kind, "size": self.size, **bounds, "other": rows - self.numbers}


def inspect_logs(source: str, files: Sequence[SourceFile]) -> dict[str, Any]:
    """No environment is known here, so values are not held against any space."""
    columns, formats, rows = dict[str, _Column](), dict[str, None](), 0
    datasets: list[dict[str, Any]] = []
    skipped: list[dict[str, str]] = []
    for file in files:
        try:
            if isinstance(table := open_log(Piece.of(file)), Minari):
                datasets.append({"name": file.name} | _described(table))
            else:
                for batch in table.batches(None, _BATCH):
                    rows += len(batch.rows)
                    for name, found in batch.columns.items():
                        columns.setdefault(name, _Column()).add(found, table.decimal)
                    skipped += [
                        {"file": file.name, "reason": f"row {row} {why}"}
                        for row, why in batch.broken
                    ]
            formats[table.format] = None
        except UnreadableError as error:
            skipped.append({"file": file.name, "reason": str(error)})
    if not (rows or datasets):
        raise nothing_usable(source, "rows", skipped)
    summary = {name: column.to_json(rows) for name, column in columns.items()}
    suggested = _suggested(summary)
    data = {"sources": [source]} | ({"columns": suggested} if rows else {})
    named = set(names_in(suggested))
    unsorted = [name for name in summary if name not in named]
    return {
        "format": ", ".join(formats),
        "files": len(files),
        "rows": rows + sum(each["steps"] for each in datasets),
        "columns": summary,
        "datasets": datasets,
        "skipped": skipped,
        "data": data,
        "unsorted": unsorted,
        "recipe": _as_yaml(data, unsorted),
    }


def _described(dataset: Minari) -> dict[str, Any]:
    with dataset.storage() as storage:
        steps = [
            len(each["rewards"]) for each in storage.get_episodes(range(storage.total_episodes))
        ]
        spaces = {"observation": storage.observation_space, "action": storage.action_space}
        return {"episodes": len(steps), "steps": sum(steps)} | {
            k: str(v) for k, v in spaces.items()
        }


def _suggested(columns: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """By their names. A column that is needed but not recognised is None."""
    plain = {name: re.sub(r"[\s-]+", "_", name.strip().lower()) for name in columns}
    left = [name for name in columns if columns[name]["kind"] != "text"]
    found: dict[str, Any] = {"observation": None, "action": None, "reward": None}
    for role, pattern in _ROLES.items():
        names = [
            n
            for n in (columns if role in ("episode", "decision") else left)
            if re.fullmatch(pattern, plain[n])
        ]
        needs_episodes = role in ("step", "terminated", "truncated")
        follows = "episode" in found or any(map(_is_next, plain.values()))
        if names and (follows or not needs_episodes):
            names = names if role in _MAY_BE_SEVERAL else names[:1]
            found[role], left = _setting(names), [name for name in left if name not in names]
    unsafe = "|".join([*_ROLES.values(), _OUTCOME])
    left = [name for name in left if not re.fullmatch(unsafe, plain[name])]
    observed = [name for name in left if re.fullmatch(_OBSERVED, plain[name])]
    if not observed and found["action"] and found["reward"]:  # Or else they may be among these.
        left = [name for name in left if not re.fullmatch(_BOOKKEEPING, plain[name])]
        # A row is mostly written in the order of events, so what follows the action came of it.
        acted = names_in(found["action"])
        before = list(takewhile(lambda name: name not in acted, columns))
        observed = [name for name in left if name in before]
    if "next_observation" in found:  # Its columns must stand in the order of the observation's.
        nexts = {
            re.sub("^next_|_next$", "", plain[n]): n for n in names_in(found["next_observation"])
        }
        paired = [nexts.get(plain[name]) for name in observed]
        found["next_observation"] = _setting(names_in(paired)) if all(paired) else None
    return found | {"observation": _setting(observed)}


def _is_next(name: str) -> bool:
    return bool(re.fullmatch(_ROLES["next_observation"], name))


def _setting(names: list[str]) -> Any:
    return names[0] if len(names) == 1 else names or None


def _as_yaml(data: dict[str, Any], unsorted: list[str]) -> str:
    def flow(value: Any) -> str:
        text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=np.inf)
        return text.strip()[1:-1]

    lines = ["data:", f"  sources: {flow(data['sources'])}", *["  columns:"] * ("columns" in data)]
    for role, names in data.get("columns", {}).items():
        lines.append(f"    {role}: {flow(names) if names else ' # Name it, and check the others.'}")
    if unsorted:  # A name may hold a line break, which would end the comment.
        lines.append(f"    # Still to be sorted, or left out: {' '.join(flow(unsorted).split())}")
    return "\n".join([*lines, ""])
