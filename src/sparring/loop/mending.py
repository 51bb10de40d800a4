"""A plan freezes the user's scorer, so a broken one would fail its generation every night."""

from sparring.arena.faults import RefereeError
from sparring.loop.generation import Generation
from sparring.loop.stages.evaluate import evaluate
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.records.manifests import Manifest

_OF_THE_SCORER = ("code", "evaluate", "params", "watchdog")


def evaluate_or_mend(work: Generation, tonight: Recipe) -> Manifest:
    """Evaluates by the plan or, if the plan's referee can score nothing, by tonight's recipe."""
    try:
        return evaluate(work)
    except RefereeError:
        mended = work.recipe.model_copy(
            update={key: value for key, value in tonight if key in _OF_THE_SCORER}
        )
        if mended.to_json() == work.recipe.to_json():
            raise
    events.warn(
        f"The scorer that generation {work.number} began with does not work, so this run's is used."
    )
    work = work.other(work.number)
    work.recipe = mended
    return evaluate(work)
