"""One of several hosts that train together: `python -m sparring.loop.worker STORE LINE N RUN`."""

import sys

import jax

from sparring.common.redaction import protect
from sparring.learner import devices
from sparring.loop.allowance import metered
from sparring.loop.generation import Generation
from sparring.loop.run import RunRecord, on_cluster
from sparring.loop.stages.train import train_here
from sparring.runtime.hosts.worker import joined
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.store import Store


def main(store: str, line: str, generation: str, run_id: str) -> None:
    work = Generation(Line(Store.open(store), line), int(generation), run_id)
    protect(work.recipe.to_json())
    devices.configure(work.recipe, 1 if on_cluster() else work.recipe.train.hosts)
    with joined(work.recipe, work.line, run_id) as abandoned:
        devices.require_promised("train")
        run = RunRecord.find(work.store, run_id)
        tonight = stored_recipe(store, run.recipe) if run else work.recipe
        with metered(store, run_id, tonight, "train", 0):
            train_here(work, abandoned, jax.process_index() == 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
