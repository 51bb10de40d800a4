"""Weights & Biases."""

import itertools
import os
from typing import Any

from sparring.common.errors import SparringError
from sparring.reporting.trackers.base import Row, TrackedLine, Tracker

KEY_VARIABLE = "WANDB_API_KEY"
# The client has no error of its own for this, and may retry the refusal until its time is up.
_DELETED = "previously created and deleted"
_FIRST_TRY_SECONDS = 5


class Wandb(Tracker):
    def __init__(self, line: TrackedLine, settings: dict[str, Any]) -> None:
        super().__init__(line, settings)
        _prepare_environment(settings["mode"])
        self._run = self._open()
        # wandb drops a row whose own step is lower than the last. A resumed step repeats updates,
        # so wandb's step only counts rows, and charts are drawn against ours.
        self._run.define_metric("update")
        self._run.define_metric("*", step_metric="update")

    def log(self, rows: list[Row]) -> None:
        for row in rows:
            self._run.log(row)

    def close(self, succeeded: bool) -> None:
        self._run.finish(0 if succeeded else 1)

    def _open(self) -> Any:
        """wandb refuses a deleted run's id, so the line goes on as ID-2, then ID-3."""
        import wandb

        first = self.settings["id"] or self.line.id
        ids = itertools.chain([first], (f"{first[:60]}-{n}" for n in itertools.count(2)))
        run_id, hurried = next(ids), self.settings["mode"] == "online"
        while True:
            try:
                seconds = _FIRST_TRY_SECONDS if hurried else self.settings["timeout_seconds"]
                return self._resume(wandb, run_id, seconds)
            except Exception as error:
                if _DELETED in str(error):
                    run_id = next(ids)
                elif hurried:
                    hurried = False
                else:
                    raise SparringError(f"{error} (For a new run, set wandb.id.)") from error

    def _resume(self, wandb: Any, run_id: str, seconds: float) -> Any:
        quiet = wandb.Settings(
            init_timeout=seconds,
            console="off",
            silent=True,
            disable_git=True,
            save_code=False,
            # These would describe this helper process, and may ask a cloud's metadata server.
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
        )
        return wandb.init(
            **{key: self.settings[key] for key in ("mode", "project", "entity", "group", "tags")},
            id=run_id,
            name=self.line.name,
            notes=self.line.description or None,
            config=self.line.recipe,
            resume="allow",
            settings=quiet,
        )


def _prepare_environment(mode: str) -> None:
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    # It would share the service of whichever program started the step, and that one's settings.
    os.environ.pop("WANDB_SERVICE", None)
    key = os.environ.pop(KEY_VARIABLE, "").strip()
    if mode == "offline":
        return
    if not key:
        raise SparringError(
            f"wandb.mode=online needs {KEY_VARIABLE}. Export it, or on a cluster name its Secret "
            f"in cluster.secrets.{KEY_VARIABLE}."
        )
    os.environ[KEY_VARIABLE] = key
