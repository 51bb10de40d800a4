"""A round's work: each trial is an ordinary run of an ordinary line."""

from dataclasses import replace

from sparring.arena.results import Evaluation
from sparring.common.errors import SparringError, TerminatedError
from sparring.loop.executor import in_waves
from sparring.loop.graph import generation_steps, shards_of
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.stages.report import finish, finish_earlier_runs
from sparring.loop.sweep.recipes import trial_recipe
from sparring.loop.sweep.results import as_it_stands
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.runtime.supervisor import Chain, StepError, Supervisor
from sparring.store.leases import open_runs, renew
from sparring.store.line import Line
from sparring.store.sweeps import SweepRecords, Trial, trial_run_id

_TRIES = 2


def train_round(supervisor: Supervisor, task: Task) -> None:
    """With `task.shard`, that share of the round's trials, one at a time; else all of them."""
    run, shards = task.load_run(), shards_of(task.recipe, task.entry)
    records = SweepRecords(run.line.store, run.recipe.name)
    record, failed = records.newest(), records.failures()
    assert run.recipe.sweep
    if not record or record.number != run.first + (task.offset or 0):
        return
    due = [each for each in record.trials if each.is_due]
    if task.shard is None:
        # One setting's seeds are kept apart, so that the later ones find their programs compiled.
        due, most = sorted(due, key=lambda trial: trial.seed), run.recipe.sweep.parallel
    else:
        due, most = [t for n, t in enumerate(due) if n * shards // len(due) == task.shard], 1
    due = [each for each in due if each.line not in failed]
    # While the first trial compiles the update that they share, the second compiles the gate.
    chains = [_trial(task, records, each, gate_first=n == 1) for n, each in enumerate(due)]
    supervisor.interleave(chains, most)
    # A setting that fresh seeds rule out is replaced by the next. The shards do not wait for each
    # other, so that work falls to whichever ends last.
    planned = {each.line for each in record.trials if each.is_due}
    while due := [
        each
        for each in as_it_stands(run.recipe, records, record).trials
        if each.is_due and each.line not in planned
        if task.shard is None or records.claim(each.line, run.id, task.shard)
    ]:
        supervisor.interleave([_trial(task, records, each) for each in due], most)


def _trial(sweep: Task, records: SweepRecords, trial: Trial, gate_first: bool = False) -> Chain:
    line = Line(records.store, trial.line)
    renew(sweep.line, sweep.run_id, sweep.title)
    for tries_left in reversed(range(_TRIES)):
        try:
            yield from _run(sweep, line, trial, gate_first)
            break
        except StepError as error:
            if error.outside:
                raise
            if error.final or not tries_left:
                records.fail(trial.line, str(error))
                events.emit("trial", line=trial.line, failure=str(error))
                return
    scores = line.manifest(trial.generations, "evaluate").result(Evaluation).scores
    events.emit("trial", line=trial.line, generation=trial.generations, scores=scores)


def _run(sweep: Task, line: Line, trial: Trial, gate_first: bool) -> Chain:
    """With `gate_first`, a new line's generation 0 is evaluated before training, and not after."""
    registry = line.find_registry()
    done = registry.latest if registry else 0
    done -= bool(done and not line.store.has(line.id(done, "promote")))
    recipe = trial_recipe(sweep.recipe, trial, max(trial.generations - done, 1))
    task = Task("ingest", sweep.store, trial_run_id(sweep.run_id), recipe)
    # Only the sweep runs this line, so any other run of it is over.
    finish_earlier_runs(
        line, recipe, task.run_id, dict.fromkeys(open_runs(line), OrchestratorReport())
    )
    if done >= trial.generations:
        return
    try:
        yield task
        # A user's scorer, or a referee that reads data, may need generation 1 to judge the first.
        stands_alone = recipe.runs_in_process and not (recipe.collects or recipe.ingests)
        if gate_first and stands_alone and not registry:
            yield replace(task.settled(), stage="evaluate", offset=-1)
        # Ingest may have closed a generation that a kill had left half abandoned.
        offsets = range(min(trial.generations + 1 - task.load_run().first, recipe.generations))
        for wave in in_waves(task.settled(), generation_steps(recipe, offsets)):
            for lane in wave:
                yield from lane
    except SparringError as error:
        seen = OrchestratorReport(cancelled=isinstance(error, TerminatedError))
        finish(line, recipe, task.run_id, seen)
        raise
    finish(line, recipe, task.run_id)
