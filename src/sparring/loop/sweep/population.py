"""A population: a member that is shown to be worse goes on from a better one."""

from sparring.arena.rankings import Ranking
from sparring.common.errors import InputError
from sparring.common.redaction import redact
from sparring.common.seeds import Seed
from sparring.loop.agents import load_reference
from sparring.loop.comparison import UnscoredError, rank_checkpoints
from sparring.loop.generation import next_plan, write_plan
from sparring.loop.run import Run
from sparring.loop.sweep.recipes import trial_recipe
from sparring.loop.sweep.rounds import Decision
from sparring.loop.sweep.search import perturbed
from sparring.store.line import Line
from sparring.store.records.plan import Plan
from sparring.store.sweeps import Best, Round, Trial


def next_round(decision: Decision, run: Run) -> Round:
    decision.require_survivors()
    if decision.position == decision.rounds:
        return decision.conclude(_best(decision, run))
    parents = list(decision.before.parents)
    for seed in dict.fromkeys(trial.seed for trial in decision.trials.values()):
        parents += _replace_worse(decision, seed, run)
    return decision.next_round().model_copy(update={"parents": list(dict.fromkeys(parents))})


def _replace_worse(decision: Decision, population: int, run: Run) -> list[str]:
    """Each of the worse half draws one of the best quarter. Returns the checkpoints taken over."""
    members = [t for t in decision.trials.values() if t.is_live and t.seed == population]
    if len(members) < 2:
        return []
    seed = Seed(population, "select", members[0].generations)
    if not (ranking := _rank(decision, members, run, seed)):
        return _replace_worse(decision, population, run)
    named = {each.reference: each for each in members}
    # A checkpoint that the gate could not promote is worse than any that it could.
    flawed = {each.reference for each in members if each.flaw}
    order = sorted((place.reference for place in ranking.places), key=flawed.__contains__)
    shown = {(each.first, each.second) for each in ranking.differences if each.shown}
    shown |= {(sound, other) for sound in named.keys() - flawed for other in flawed}
    donors = max(min(len(order) // 4, len(order) - len(flawed) or len(order)), 1)
    parents = []
    for worse in order[-(len(order) // 2) :]:
        member = named[worse]
        own = seed.child(member.setting)
        better = order[own.numpy().integers(donors)]
        if (better, worse) in shown:
            parents.append(_take_over(decision, member, named[better], run, own))
    return parents


def _take_over(decision: Decision, member: Trial, donor: Trial, run: Run, seed: Seed) -> str:
    store, number = run.line.store, member.generations + 1
    decision.change([member], settings=perturbed(decision.sweep, donor.settings, seed))
    try:
        recipe = trial_recipe(run.recipe, decision.trials[member.line])
    except InputError:  # Such as a discount above 1: there the range ends.
        decision.change([member], settings=donor.settings)
        recipe = trial_recipe(run.recipe, decision.trials[member.line])
    line, parent = Line(store, member.line), Line(store, donor.line).id(donor.generations, "train")
    plan = line.manifest(member.generations, "plan").result(Plan)
    own = Run(run.id, run.store, recipe, number, plan.datasets, held_out=plan.held_out)
    write_plan(line, number, own, next_plan(own, number, parent))
    return parent


def _best(decision: Decision, run: Run) -> Best | None:
    """The best two by their scores meet again on fresh episodes, which decide between them."""
    sound = [trial for trial in decision.trials.values() if trial.is_live and not trial.flaw]
    finalists = sorted(sound, key=lambda trial: -decision.sign * (trial.score or 0))[:2]
    if not finalists:
        return None
    if len(finalists) == 1:
        return Best(settings=None, reference=finalists[0].reference, score=None, interval=None)
    seed = Seed(run.recipe.seed, "confirm", decision.end)
    if not (ranking := _rank(decision, finalists, run, seed)):
        return _best(decision, run)
    (first, second), [gap] = ranking.places, ranking.differences
    return Best(
        settings=None,
        reference=first.reference,
        score=first.score,
        interval=first.interval,
        runner_up_reference=second.reference,
        lead=gap.interval,
        shown=gap.shown,
    )


def _rank(decision: Decision, members: list[Trial], run: Run, seed: Seed) -> Ranking | None:
    """None if a member cannot be scored, which is then recorded as its failure."""
    store, pairs = run.line.store, run.recipe.evaluate.gate_pairs()
    checkpoints = [load_reference(store, each.reference) for each in members]
    try:
        return rank_checkpoints(store, checkpoints[0], checkpoints, pairs, seed).ranking
    except UnscoredError as error:
        unscored = [each for each in members if each.reference == error.reference]
        decision.change(unscored, failure=redact(f"{error.cause.rstrip('.')}."), score=None)
        return None
