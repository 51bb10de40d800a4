"""A population: a member that is shown to be worse goes on from a better one."""

from sparring.arena.rankings import Ranking
from sparring.errors import InputError
from sparring.loop.checkpoints import load_reference
from sparring.loop.comparison import rank_checkpoints
from sparring.loop.generation import next_plan, write_plan
from sparring.loop.run import Run
from sparring.loop.sweep.recipes import trial_recipe
from sparring.loop.sweep.rounds import Decision
from sparring.loop.sweep.search import perturbed
from sparring.seeds import Seed
from sparring.store.line import Line
from sparring.store.sweeps import Best, Round, Trial


def next_round(decision: Decision, run: Run) -> Round:
    live = [trial for trial in decision.trials.values() if trial.is_live]
    if decision.trials and not live:
        raise decision.nothing_left()
    if decision.position == decision.rounds:
        return decision.record(best=_best(decision, live, run))
    parents = list(decision.before.parents)
    for seed in dict.fromkeys(trial.seed for trial in live):
        parents += _replace_worse(decision, [each for each in live if each.seed == seed], run)
    return decision.next_round().model_copy(update={"parents": list(dict.fromkeys(parents))})


def _replace_worse(decision: Decision, members: list[Trial], run: Run) -> list[str]:
    """Each of the worse half draws one of the best quarter. Returns the checkpoints taken over."""
    if len(members) < 2:
        return []
    seed = Seed(members[0].seed, "select", members[0].generations)
    ranking, named = _rank(members, run, seed), {_reference(each): each for each in members}
    order = [place.reference for place in ranking.places]
    shown = {(each.first, each.second) for each in ranking.differences if each.shown}
    parents = []
    for worse in order[-(len(order) // 2) :]:
        member = named[worse]
        own = seed.child(member.setting)
        better = order[own.numpy().integers(max(len(order) // 4, 1))]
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
    datasets = line.manifest(member.generations, "plan").summary["datasets"]
    own = Run(run.id, run.store, recipe, number, datasets)
    write_plan(line, number, own, next_plan(own, number, parent))
    return parent


def _best(decision: Decision, live: list[Trial], run: Run) -> Best:
    """The best two by their scores meet again, on episodes that took no part in choosing them."""
    first, *second = sorted(live, key=lambda trial: -decision.sign * (trial.score or 0))[:2]
    found = {"settings": first.settings, "reference": _reference(first)}
    if not second:
        return Best(**found, score=None, interval=None)
    ranking = _rank([first, *second], run, Seed(run.recipe.seed, "confirm", decision.end))
    [place] = [each for each in ranking.places if each.reference == _reference(first)]
    [gap] = ranking.differences
    ahead = gap.first == place.reference
    return Best(
        **found,
        score=place.score,
        interval=place.interval,
        runner_up=second[0].settings,
        lead=gap.interval and (gap.interval if ahead else (-gap.interval[1], -gap.interval[0])),
        shown=ahead and gap.shown,
    )


def _reference(trial: Trial) -> str:
    return f"{trial.line}@{trial.generations}"


def _rank(members: list[Trial], run: Run, seed: Seed) -> Ranking:
    store = run.line.store
    checkpoints = [load_reference(store, _reference(each)) for each in members]
    return rank_checkpoints(store, checkpoints, run.recipe.evaluate.gate.pairs, seed).ranking
