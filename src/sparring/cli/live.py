"""What a person sees of a local run: progress bars, and a row for each generation."""

import sys
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from sparring.cli.common import console
from sparring.cli.table import Table
from sparring.reporting.narration import narrate
from sparring.store.generations import Row


class LiveRun:
    def __init__(self, rows_to: Console) -> None:
        self._rows_to = rows_to
        self._notes = console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeElapsedColumn(),
            console=self._notes,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._tasks: dict[str, TaskID] = {}
        self._table: Table | None = None
        self._waiting: list[Row] = []

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def __call__(self, event: dict[str, Any]) -> None:
        step = event.get("step", "")
        match event["event"]:
            case "start":
                self._tasks[step] = self._bars.add_task(narrate(event) or "", total=None, count="")
            case "progress" if step in self._tasks:
                done, total = event["done"], event["total"]
                count = f"{done:,}/{total:,}"
                self._bars.update(self._tasks[step], completed=done, total=total, count=count)
            case "end" | "failure" if step in self._tasks:
                self._bars.remove_task(self._tasks.pop(step))
            case "begun" | "inferred" | "note" | "warning" if text := narrate(event):
                self._notes.print(text, soft_wrap=True)
            case "row":
                self._add_row(Row(**event["row"]))

    def _add_row(self, row: Row) -> None:
        self._waiting.append(row)
        if row.generation == 0:
            return  # It has no losses, so the next row decides the columns.
        lines = []
        if self._table is None:
            self._table = Table(self._waiting)
            lines.append((self._table.header(), "bold"))
        lines += [(self._table.line(each), "green" * each.promoted) for each in self._waiting]
        self._waiting.clear()
        # On one terminal, rows must go through the console that draws the bars.
        to = self._notes if self._rows_to.is_terminal and self._notes.is_terminal else self._rows_to
        for line, style in lines:
            to.print(line, style=style or None, soft_wrap=True)
