"""The real executor with its steps in this process, for tests whose subject is not supervision."""

import uuid
from itertools import chain

from sparring.loop.executor import execute, in_waves
from sparring.loop.generation import open_generation
from sparring.loop.graph import generation_steps
from sparring.loop.run import RunRecord
from sparring.loop.stages.ingest import begin
from sparring.loop.step import perform
from sparring.loop.task import Task
from sparring.recipe.loading import load_recipe


class InThisProcess:
    """Stands in for the supervisor. A step's exception comes out as it is."""

    def interleave(self, chains, most=None, least=1):
        for task in chain.from_iterable(chains):
            perform(task)


def tiny_go(*overrides):
    """`go-small --smoke`, so that tests share its compiled programs. Its line is go-small-smoke."""
    return load_recipe("go-small", list(overrides), smoke=True)


def start(recipe, store):
    return begin(recipe, str(store), uuid.uuid4().hex)


def up_to_the_verdict(run, offset=0):
    _execute(run, generation_steps(run.recipe, [offset])[:-1])
    return open_generation(run, offset)


def run_generations(recipe, store, count=1):
    """Adds generations, and returns the line."""
    run = start(recipe, store)
    _execute(run, generation_steps(run.recipe, range(count)))
    return run.line


def _execute(run, steps):
    run.save()
    try:
        execute(InThisProcess(), in_waves(Task("report", run.store, run.id, run.recipe), steps))
    finally:
        run.line.store.objects.delete(RunRecord.key(run.id))
