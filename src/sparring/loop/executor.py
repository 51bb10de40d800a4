"""The one executor of steps: for a local run, a pod and a sweep's trial."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from sparring.loop.graph import Step
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.runtime.supervisor import Chain, StepError, Supervisor

Wave = list[list[Task]]
"""Lanes that may run side by side. Each lane's tasks come in turn."""


def in_waves(request: Task, steps: Sequence[Step]) -> Iterator[Wave]:
    """A wave needs nothing but earlier ones. Finish each before asking for the next.

    Its tasks have the store, run and recipe of `request`. What `steps` lack counts as done.
    """
    for wave in _arranged(steps):
        yield [lane for own in wave for lane in _lanes(request, own)]
        if wave[0][0].stage == "ingest":
            request = request.settled()


def _arranged(steps: Sequence[Step]) -> list[list[list[Step]]]:
    """A step that follows just one of a wave's several lanes does not wait for the others."""
    waves, places = list[list[list[Step]]](), dict[str, tuple[int, int]]()
    for step in steps:
        needed = {places[name] for name in step.needs if name in places}
        wave, lane = max(needed, default=(-1, 0))
        follows = sum(each == wave for each, _ in needed) == 1 and len(waves[wave]) > 1
        if not (follows and step.shards == waves[wave][lane][0].shards == 1):
            wave += 1
            waves += [[]] * (wave == len(waves))
            lane = len(waves[wave])
            waves[wave].append([])
        waves[wave][lane].append(step)
        places[step.name] = wave, lane
    return waves


def _lanes(request: Task, steps: list[Step]) -> Wave:
    # A stage that supervises shares out its work by itself, where all of it is on one machine.
    def task(step: Step, shard: int) -> Task:
        sharded = step.entry.shards and not step.entry.supervises
        own = shard if sharded else None
        return replace(request, stage=step.stage, offset=step.offset, shard=own)

    shards = 1 if steps[0].entry.supervises else steps[0].shards
    return [[task(step, shard) for step in steps] for shard in range(shards)]


def once(supervisor: Supervisor, task: Task) -> Chain:
    yield task


def again_if_hung(supervisor: Supervisor, task: Task) -> Chain:
    for retries_left in reversed(range(task.recipe.watchdog.retries + 1)):
        try:
            yield task
            return
        except StepError as error:
            if not (error.hung and retries_left) or supervisor.stopping:
                raise
            events.warn(f"{error} Trying again.")


def execute(
    supervisor: Supervisor,
    waves: Iterable[Wave],
    attempts: Callable[[Supervisor, Task], Chain] = once,
) -> None:
    """Runs each wave's lanes, side by side if cores are free. Raises the first failure."""

    def in_turn(lane: list[Task]) -> Chain:
        for task in lane:
            yield from attempts(supervisor, task)

    for wave in waves:
        lanes = [lane for lane in wave if not lane[0].entry.supervises]
        # A later generation's work starts beside this one's, even if no core is idle.
        generations = len({lane[0].offset for lane in lanes})
        lanes.sort(key=lambda lane: lane[0].offset or 0)
        supervisor.interleave(map(in_turn, lanes), least=generations)
        for task, *_ in wave:
            if task.entry.supervises:
                task.entry.function(supervisor, task)
