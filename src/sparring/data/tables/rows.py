"""From a file's cells to checked rows in an environment's spaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparring.common.errors import InputError
from sparring.data.tables import cells
from sparring.data.tables.files import Batch, Table
from sparring.data.tables.layout import Field, Layout
from sparring.data.tables.links import BAD, ENDS, GOES_ON, SEEN, hashed, mixed
from sparring.data.tables.repeats import checks_of, sketch
from sparring.data.tables.settings import Columns, names_in
from sparring.envs.spaces import choices
from sparring.store.named_rows import NAMED

_NUMBERS_IN_A_BATCH, _MOST_ROWS = 1 << 20, 4096
_FLAG = Field(low=0, high=1, whole=True)
_NO_NAME = "is empty, or a long number that was rounded: save it as text"
_STEP = Field(low=-(2.0**53), high=2.0**53, whole=True)


class Fault(NamedTuple):
    row: int
    column: str
    """Empty if the whole row is at fault."""
    reason: str
    remedy: str = ""
    """What to do if many rows have this fault."""


class Checked(NamedTuple):
    rows: np.ndarray  # [N] of `row_type`; the bad ones have the role `BAD`
    read: int
    """How many of the file's own rows these stand for."""
    faults: list[Fault]


@dataclass(frozen=True)
class _Source:
    field: Field
    names: list[str]
    key: str = ""
    """Of `data.columns`."""


def row_type(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            *((field.name, field.dtype, field.shape) for field in layout.observed),
            ("action", layout.action_type, layout.action_shape),
            *((name, np.float32) for name in ("reward", "probability")),
            *((name, np.uint64) for name in ("key", "digest", "episode", "mark", "id")),
            *((name, np.int64) for name in ("step", "row")),
            ("role", np.uint8),
            ("truncated", bool),
        ]
    )


def sketch_of(layout: Layout, rows: np.ndarray) -> np.ndarray:
    """Of the rows that have a mark. A density is no chance, but real numbers seldom recur."""
    rows = rows[rows["mark"] > 0]
    is_density = len(choices(layout.actions)) < int(np.prod(layout.action_shape))
    observed = (rows[field.name] for field in layout.observed)
    return sketch(
        observed, rows["action"], 0.25 if is_density else rows["probability"], rows["row"]
    )


def names_of(layout: Layout, rows: np.ndarray) -> np.ndarray:
    found = np.zeros(len(rows), NAMED)
    for check, hashes in checks_of(rows, [field.name for field in layout.observed]).items():
        found[check] = hashes
    found["name"] = rows["id"] * (rows["mark"] > 0)
    return found


class RowChecker:
    """Reads files whose columns mean the same."""

    def __init__(self, layout: Layout, columns: Columns) -> None:
        self._layout, self.columns, self._type = layout, columns, row_type(layout)
        self._observed = self._observation("observation", "mask")
        self._next = columns.next_observation and self._observation("next_observation", "next_mask")
        self._acted = _sources(columns.action, "action", layout.acted, 0)
        self._episode, self._decision = names_in(columns.episode), names_in(columns.decision)
        sources = [*self._observed, *(self._next or ()), *self._acted]
        single = ["reward", "probability", "step", "terminated", "truncated"]
        names = [name for source in sources for name in source.names]
        names += names_in([getattr(columns, key) for key in ("decision", "episode", *single)])
        self._wanted = list(dict.fromkeys(names))
        size = _NUMBERS_IN_A_BATCH // sum(source.field.size for source in sources)
        self._batch_size = min(max(size, 1), _MOST_ROWS)

    def _observation(self, key: str, mask_key: str) -> list[_Source]:
        layout, mask = self._layout, getattr(self.columns, mask_key)
        if mask and not layout.mask:
            raise InputError(f"data.columns.{mask_key}: the environment has no mask. Remove it.")
        if layout.mask_is_added and not mask:
            raise InputError(
                f"The environment has a mask of legal actions. Name its flags in data.columns."
                f"{mask_key}, or set env.action_mask=none."
            )
        own = [field for field in layout.observed if not (mask and field is layout.mask)]
        found = _sources(getattr(self.columns, key), key, own, int(layout.is_wrapped))
        return found + (_sources(mask, mask_key, [layout.mask], 1) if mask and layout.mask else [])

    def is_outcome(self, fault: Fault) -> bool:
        """Whether leaving out its row could favour one action over another."""
        columns = self.columns
        own = [columns.reward, columns.probability, *(n for s in self._acted for n in s.names)]
        return fault.column in own

    def read(self, table: Table) -> Iterator[Checked]:
        counts, lost = dict[int, int](), 0
        for batch in table.batches(self._wanted, self._batch_size):
            faults = [Fault(row, "", reason) for row, reason in batch.broken]
            rows, count = np.zeros(len(batch.rows), self._type), len(batch.broken)
            if len(rows):
                reading = _Reading(table, batch)
                unknown = self._identify(rows, reading)
                if self._episode and not self.columns.step:
                    # A row of no known episode may be anyone's next, so no step reaches past it.
                    barriers = np.sort([*(row for row, _ in batch.broken), *batch.rows[unknown]])
                    passed = lost + np.searchsorted(barriers, batch.rows)
                    rows["step"] = passed + _counted(rows["episode"], counts)
                    lost += int(unknown.sum())
                count += len(rows) - (0 if batch.final is None else int(batch.final.sum()))
                rows = self._filled(rows, reading)
                faults += reading.faults
            lost += len(batch.broken)
            yield Checked(rows, count, sorted(faults))

    def _identify(self, rows: np.ndarray, reading: "_Reading") -> np.ndarray:
        """Fills in the episodes and steps. Returns which rows name no episode."""
        rows["row"], salt = reading.batch.rows, reading.salt
        if self._episode:
            rows["episode"] = rows["mark"] = reading.identifiers(self._episode)
        else:
            rows["episode"] = mixed(rows["row"].astype(np.uint64) + salt)
        unknown = reading.bad.copy()
        if self.columns.step:
            rows["step"] = reading.single(self.columns.step, _STEP)
            rows["mark"] += mixed(rows["step"])
        elif self._episode:  # Files have no order among them, so an episode then stays in one.
            rows["episode"] += salt
        rows["id"] = reading.identifiers(self._decision) if self._decision else rows["mark"]
        return unknown

    def _filled(self, rows: np.ndarray, reading: "_Reading") -> np.ndarray:
        columns, layout, final = self.columns, self._layout, reading.batch.final
        acts = np.ones(len(rows), bool) if final is None else ~final
        self._observe(rows, self._observed, reading, np.ones_like(acts))
        action = layout.action([reading.values(source, acts) for source in self._acted])
        rows["action"] = action.reshape(len(rows), *layout.action_shape)
        if layout.mask:
            starts = np.cumsum([0, *choices(layout.actions)])[:-1]
            chosen = action[:, : len(starts)].astype(int) + starts
            legal = np.take_along_axis(rows[layout.mask.name].reshape(len(rows), -1), chosen, 1)
            reading.refuse(
                acts & ~legal.all(1), self._acted[0].names[0], "is not legal by the mask"
            )
        rows["reward"] = reading.single(columns.reward, Field(), acts)
        rows["probability"] = np.nan
        if name := columns.probability:
            is_density = len(choices(layout.actions)) < action.shape[1]
            rows["probability"] = reading.single(
                name, Field(low=0) if is_density else Field(low=0, high=1)
            )
            reading.refuse(rows["probability"] <= 0, name, "is 0, yet the action was taken")
            np.minimum(rows["probability"], np.inf if is_density else 1, out=rows["probability"])
        ends = acts & (reading.single(columns.terminated, _FLAG) > 0)
        ends |= not (self._episode or self._next)
        rows["truncated"] = acts & ~ends & (reading.single(columns.truncated, _FLAG) > 0)
        if final is None and not self._next:  # The log does not say where such a row led.
            acts = ~rows["truncated"]
        rows["role"] = np.where(ends, ENDS, np.where(acts, GOES_ON, SEEN))
        rows["key"] = rows["episode"] + rows["step"].astype(np.uint64)
        led_to = rows[:0]
        if self._next:
            rows["key"] = mixed(rows["row"].astype(np.uint64) + reading.salt)
            led_to = rows.copy()
            self._observe(led_to, self._next, reading, ~ends)
            led_to["key"] += 1
            led_to["role"] = SEEN
            led_to = led_to[~ends & ~reading.bad]
        rows["role"][reading.bad] = BAD
        rows = np.concatenate([rows, led_to])
        for number, name in enumerate(
            [*(field.name for field in layout.observed), "action", "reward"]
        ):
            values = rows[name].astype(np.float32) + np.float32(0)  # This turns -0 into 0.
            bits = values.reshape(len(rows), -1).view(np.uint32)
            rows["digest"] += bits @ mixed(np.arange(bits.shape[1]) + (number << 32))
        own, led_to = np.split(rows, [len(ends)])
        own["mark"] += own["digest"]
        for part in (own["probability"].view(np.uint32), own["role"], own["truncated"]):
            own["mark"] = mixed(own["mark"]) + part
        if self._next:
            own["mark"][~ends & ~reading.bad] += mixed(led_to["digest"])
        own["mark"][reading.bad] = led_to["mark"] = 0  # Only a file's own good rows have a mark.
        return rows

    def _observe(
        self, rows: np.ndarray, sources: list[_Source], reading: "_Reading", needed: np.ndarray
    ) -> None:
        for source in sources:
            values = reading.values(source, needed)
            rows[source.field.name] = values.reshape(len(rows), *source.field.shape)
            if source.field is self._layout.mask:
                starts = np.cumsum([0, *choices(self._layout.actions)])[:-1]
                some = np.logical_or.reduceat(values > 0, starts, axis=1).all(axis=1)
                reading.refuse(needed & ~some, source.names[0], "allows no action")


class _Reading:
    """One batch, and the first fault of each of its rows."""

    def __init__(self, table: Table, batch: Batch) -> None:
        self._table, self.batch = table, batch
        self.salt = hashed([table.file.fingerprint])[0]
        self.bad, self.faults = np.zeros(len(batch.rows), bool), list[Fault]()

    def refuse(self, wrong: np.ndarray, column: str, reason: str) -> None:
        self.faults += [
            Fault(row, column, reason) for row in self.batch.rows[wrong & ~self.bad].tolist()
        ]
        self.bad |= wrong

    def identifiers(self, names: list[str]) -> np.ndarray:
        """A hash of what each row has in these columns."""
        each = [cells.identifiers(self.batch.columns[name]) for name in names]
        for name, texts in zip(names, each, strict=True):
            if "" in texts:
                self.refuse(np.array([not text for text in texts]), name, _NO_NAME)
        return hashed(each[0] if len(each) == 1 else list(map("\0".join, zip(*each, strict=True))))

    def single(self, name: str | None, field: Field, needed: Any = True) -> np.ndarray:
        if name is None:
            return np.zeros(len(self.bad))
        return self.values(_Source(field, [name]), needed)[:, 0]

    def values(self, source: _Source, needed: Any) -> np.ndarray:
        """[N, size]. A value outside the field is replaced by one inside, and its row is bad."""
        field, decimal = source.field, self._table.decimal
        columns, shapes = [self.batch.columns[name] for name in source.names], self._shapes(source)
        parts = [cells.numbers(*each, decimal) for each in zip(columns, shapes, strict=True)]
        values = np.concatenate(parts, axis=1)
        if not (outside := field.outside(values)).any():
            return values
        owners = np.repeat(range(len(parts)), [part.shape[1] for part in parts])
        for place in np.flatnonzero(wrong := outside.any(axis=1) & needed & ~self.bad):
            owner = owners[entry := int(outside[place].argmax())]
            if np.isnan(value := values[place, entry]):
                said = [cells.unreadable(columns[owner][place], shapes[owner], decimal)]
            else:
                said = [f"is not {field.describe(entry)}", _remedy(source, entry, value)]
            self.faults.append(Fault(int(self.batch.rows[place]), source.names[owner], *said))
        self.bad |= wrong
        return np.where(outside, np.clip(0, *field.bounds), values)

    def _shapes(self, source: _Source) -> list[tuple[int, ...]]:
        names, size = source.names, source.field.size
        if len(names) in (1, size):
            return [source.field.shape if len(names) == 1 else ()] * len(names)
        widths = [cells.width(self.batch.columns[n], self._table.decimal) or 1 for n in names]
        if sum(widths) != size:
            raise InputError(
                f"data.columns.{source.key} gives {sum(widths)} numbers in {self._table.file.name} "
                f"({', '.join(names)}), but the environment has {size} there."
            )
        return [(width,) for width in widths]


def _remedy(source: _Source, entry: int, value: float) -> str:
    """For a number outside its field. Only observations and actions have spaces to change."""
    if not (source.key.endswith(("observation", "action")) and np.isfinite(value)):
        return ""
    remedy = f"If {value:g} is right, the space in `env` must hold it"
    is_choice = np.all(source.field.whole) and value == round(value)
    if is_choice and source.field.bounds[0, entry] == 0:
        remedy += ". Choices need not begin at 0: {discrete: 3, start: -1} declares -1, 0 and 1"
    return remedy


def _sources(given: Any, key: str, fields: list[Field], skip: int) -> list[_Source]:
    """The columns of each field. A field's first `skip` keys are not written in the setting."""
    sources, used = [], set()
    for field in fields:
        own, below, path = given, "", field.keys[skip:]
        for part in path:
            if isinstance(own, str):
                below += f".{part}"
            elif isinstance(own, list):  # Gymnasium sorts a dictionary's keys, so a list is unsafe.
                own = own[part] if isinstance(part, int) and part < len(own) else None
            else:
                own = own and own.get(str(part))
        if isinstance(own, dict) or not names_in(own):
            parts = ", ".join("/".join(map(str, each.keys[skip:])) for each in fields)
            advice = f"Give columns for each of its parts: {parts}" if path else "List its columns"
            raise InputError(f"data.columns.{key} does not fit the environment's space. {advice}.")
        used.update(names_in(own))
        sources.append(_Source(field, [name + below for name in names_in(own)], key))
    if spare := [name for name in names_in(given) if name not in used]:
        raise InputError(
            f"data.columns.{key} has {spare[0]!r} for a part that the environment lacks."
        )
    return sources


def _counted(episodes: np.ndarray, counts: dict[int, int]) -> np.ndarray:
    """How many rows of its episode came before each, given and updating the `counts` so far."""
    found = []
    for episode in episodes.tolist():
        found.append(before := counts.get(episode, 0))
        counts[episode] = before + 1
    return np.array(found)
