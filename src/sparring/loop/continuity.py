"""Whether tonight's recipe and code still mean what a line's checkpoints were trained to mean."""

from typing import Any

from sparring.common.errors import InputError
from sparring.loop.agents import Agent, load_agent, without_weights
from sparring.methods.socket import PROBES_BLOB, BaseMethod
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Registry
from sparring.store.records.results import Trained


def require_continuity(method: BaseMethod[Any], line: Line, registry: Registry) -> None:
    """Refuses, before anything is trained, a night on which the champion could not be judged."""
    recipe, new_line = method.recipe, f"name={line.name}-2"
    first = line.store.find_undamaged(line.id(0, "train"))
    if (rule := recipe.baseline_rule) and first and first.result(Trained).baseline != rule:
        raise InputError(
            f"A baseline is a line's generation 0, and '{line.name}' began without {rule}. "
            f"Start a line that trains on from this one: {new_line} start_from={line.name}@latest"
        )
    if not recipe.runs_in_process:
        return
    for number in dict.fromkeys([registry.champion, registry.head]):
        with line.store.skip_damaged():  # A lost checkpoint is for its own step to report.
            agent = without_weights(line.store, line.id(number, "train"))
            changes = space_changes(agent, method)
            if not changes and number == registry.champion:
                changes = _code_changes(agent, method)
            if changes:
                weights = f" start_from={agent.name}" * _fits(method, agent.manifest)
                raise InputError(
                    f"This run would change what the observations or actions of {agent.name} "
                    f"mean: {'; '.join(changes)}. Change that back, or train a new line: "
                    f"{new_line}{weights}"
                )


def space_changes(agent: Agent, method: BaseMethod[Any]) -> list[str]:
    if not (before := agent.spaces) or not (after := method.spaces()):
        return []
    from sparring.envs.stored import differences

    return differences(before, after)


def _code_changes(champion: Agent, method: Any) -> list[str]:
    """A referee that plays every contestant with tonight's code needs that to act as theirs."""
    edited = champion.recipe.code != method.recipe.code and not method.contest_policy(True)
    if not (edited or PROBES_BLOB in champion.manifest.blobs):
        return []
    champion = load_agent(champion.store, champion.manifest.id)
    champion.require_unchanged()
    fault = champion.fault_under(method.recipe.code) if edited else None
    return [f"with tonight's code, {fault}"] if fault else []


def _fits(method: BaseMethod[Any], checkpoint: Manifest) -> bool:
    try:
        method.require_buildable(checkpoint, [])
    except InputError:
        return False
    return True
