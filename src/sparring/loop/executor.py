"""The one executor of steps: for a local run, a pod, a pack of generations and a sweep's trial."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from sparring.loop.graph import Step, generation_steps, packed_offsets
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.runtime.supervisor import Chain, StepError, Supervisor


def in_waves(request: Task, steps: Sequence[Step]) -> Iterator[list[Task]]:
    """The tasks that need nothing but earlier waves. Finish each wave before asking for the next.

    They have the store, run and recipe of `request`.
    """
    named = {step.name: step for step in steps}
    order = TopologicalSorter({step.name: step.needs for step in steps})
    order.prepare()
    while ready := order.get_ready():
        yield [task for name in ready for task in _tasks(request, named[name])]
        order.done(*ready)
        if "ingest" in ready:
            request = request.settled()


def _tasks(request: Task, step: Step) -> list[Task]:
    # A stage that supervises shares out its work by itself, where all of it is on one machine.
    sharded = step.entry.shards and not step.entry.supervises
    shards = range(step.shards) if sharded else [None]
    return [replace(request, stage=step.stage, offset=step.offset, shard=each) for each in shards]


def execute(supervisor: Supervisor, waves: Iterable[Sequence[Task]], hang_retries: int = 0) -> None:
    """Runs each wave's tasks, side by side if cores are free. Raises the first failure."""

    def attempts(task: Task) -> Chain:
        for retries_left in reversed(range(hang_retries + 1)):
            try:
                yield task
                return
            except StepError as error:
                if not (error.hung and retries_left) or supervisor.stopping:
                    raise
                events.warn(f"{error} Trying again.")

    for wave in waves:
        supervisor.interleave([attempts(task) for task in wave if not task.entry.supervises])
        for task in wave:
            if task.entry.supervises:
                task.entry.function(supervisor, task)


def run_pack(supervisor: Supervisor, task: Task) -> None:
    """A retry starts at the last finished generation, whose stages find their work done."""
    assert task.offset is not None
    run, offsets = task.load_run(), packed_offsets(task.recipe, task.offset)
    finished = min(run.line.registry().latest - run.first, offsets[-1])
    left = [offset for offset in offsets if offset >= finished]
    execute(supervisor, in_waves(task, generation_steps(task.recipe, left)))
