"""The train step's side of training on many hosts. It holds no accelerator and imports no JAX."""

from sparring.common.accelerators import meant_for_jax
from sparring.common.signals import noting_stop_signals
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.runtime.hosts.follow import run_jobset
from sparring.runtime.hosts.heartbeat import beating
from sparring.runtime.hosts.processes import run_processes
from sparring.store.line import Line


def run_workers(
    recipe: Recipe,
    line: Line,
    generation: int,
    run_id: str,
    command: list[str],
    *,
    on_cluster: bool,
) -> None:
    """Runs `command` on `train.hosts` hosts, and returns when it has succeeded on all.

    On a cluster, the controller writes the workers' command itself.

    Raises `SparringError` with the workers' own cause, or `TerminatedError` if told to stop.
    """
    grace = recipe.cluster.workers.grace_seconds
    with noting_stop_signals() as stop, beating(line, run_id, grace):
        if not on_cluster:
            if kind := meant_for_jax():  # Ingest refuses this, except in an earlier run's plan.
                events.warn(
                    f"Generation {generation} trains on the CPU and not on the {kind.upper()}, "
                    f"since it has train.hosts={recipe.train.hosts}. To give it up: sparring "
                    f"abandon {line.name}"
                )
            run_processes(command, recipe.train.hosts, stop)
            return
        run_jobset(recipe, generation, run_id, stop)
