"""The stages called in this process, for tests whose subject is not the DAG."""

import uuid

from sparring.loop.generation import open_generation
from sparring.loop.stages.collect import collect
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe


def tiny_go(*overrides):
    """`go-small --smoke`, so that tests share its compiled programs. Its line is go-small-smoke."""
    return load_recipe("go-small", list(overrides), smoke=True)


def start(recipe, store):
    return begin(recipe, str(store), uuid.uuid4().hex)


def up_to_the_verdict(run, offset=0):
    work = open_generation(run, offset)
    collect(work)
    train(work, run)
    evaluate(work)
    return work


def run_generations(recipe, store, count=1):
    """Adds generations, and returns the line."""
    run = start(recipe, store)
    for offset in range(count):
        promote(up_to_the_verdict(run, offset))
    return run.line
