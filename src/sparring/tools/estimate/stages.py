"""Compiles each stage's programs for a card, and says what they would take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import Mesh

from sparring.common.errors import InputError
from sparring.learner import devices
from sparring.learner.state import State
from sparring.methods.base import Method, build_method
from sparring.methods.workloads import Workload
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import use_code
from sparring.tools.estimate import cards
from sparring.tools.estimate.absent import absent_chips, as_if_on, require_compiler
from sparring.tools.estimate.kernels import Kernels

_QUICKLY = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_gpu_disable_gpuasm_optimizations": True,
}
"""These bear only on each kernel's machine code, which nothing here reads."""
_BASIS = {
    "gpu": "Memory, operations and traffic come from XLA's GPU compiler. Its plan leaves out "
    "cuDNN's workspace, so a stage that barely fits may not.",
    "tpu": "No TPU compiler was used. The programs were lowered for a TPU, but memory, traffic and "
    "collectives are those of XLA's plan for an H100, set against the TPU's published figures. "
    "A TPU pads arrays and fuses differently, and may need much more.",
}
_SECONDS = (
    f"These are estimates: nothing ran. Seconds are one step's time on its chips, at "
    f"{cards.SHARE_OF_OPERATIONS:.0%} of their peak operations and {cards.SHARE_OF_BANDWIDTH:.0%} "
    "of their bandwidth, without starting, compiling, or waiting for data and simulators."
)


@dataclass(frozen=True)
class Place:
    """Where one step of a stage runs."""

    stage: str
    card: cards.Card
    hosts: int
    each: int


def places(
    recipe: Recipe, accelerator: str | None, chips: int | None, stages: Sequence[str]
) -> list[Place]:
    """The options win over the recipe. Without `accelerator`, stages on CPUs are left out."""
    known, found = [*["collect"] * recipe.collects, "train", "evaluate"], []
    if unknown := [stage for stage in stages if stage not in known]:
        raise InputError(f"--stage is '{unknown[0]}'. Use one of: {', '.join(known)}.")
    for stage in known:
        asked = recipe.cluster.placement(stage).accelerator
        if (stages and stage not in stages) or (accelerator is None and not asked):
            continue
        if accelerator is not None:
            card = cards.find_card(accelerator, "--accelerator")
        elif asked and asked.type:
            card = cards.find_card(asked.type, f"cluster.{stage}.accelerator.type")
        else:
            raise _no_card(f"cluster.{stage}.accelerator has no type")
        hosts = recipe.train.hosts if stage == "train" else 1
        found.append(Place(stage, card, hosts, chips or (asked.count if asked else 1)))
    if not found:
        raise _no_card(
            "The recipe asks for no accelerator" + f" to {' or '.join(stages)}" * bool(stages)
        )
    return found


def _no_card(why: str) -> InputError:
    names = ", ".join(card.name for card in cards.CARDS)
    return InputError(f"{why}. Give a --profile, or --accelerator with one of: {names}.")


def estimate(recipe: Recipe, wanted: list[Place], tell: Callable[[str], None]) -> dict[str, Any]:
    """Call it in a process whose JAX has the CPU alone."""
    if not recipe.runs_in_process:
        raise InputError("estimate cannot compile your own commands. `run --smoke` times them.")
    require_compiler()
    use_code(recipe)
    devices.configure(recipe)
    method, stages = build_method(recipe), []
    for place in wanted:
        tell(f"Compiling {place.stage} for {place.hosts * place.each} × {place.card.name}.")
        stages.append(_stage(method, place))
    kinds = dict.fromkeys(place.card.kind for place in wanted)
    return {
        "name": recipe.name,
        "estimated": True,
        "fits": all(stage["fits"] for stage in stages),
        "stages": stages,
        "basis": [_SECONDS, *(_BASIS[kind] for kind in kinds)],
    }


def _stage(method: Method[Any], place: Place) -> dict[str, Any]:
    card, chips = place.card, absent_chips(place.card, place.hosts, place.each)
    with as_if_on(card.kind, chips, place.hosts) as mesh:
        state = jax.eval_shape(method.initial_state, jax.random.key(0))
        workloads = method.workloads(place.stage, state, mesh)
        programs = [_program(workload, place, mesh) for workload in workloads]
    memory = max((each["memory_gb"] for each in programs), default=0.0)
    advice = dict.fromkeys(
        workload.advice
        for workload, program in zip(workloads, programs, strict=True)
        if program["memory_gb"] > card.usable_gb
    )
    if advice and (too_large := _weights_too_large(state, place, method.recipe)):
        advice = {too_large: None}
    times = [each["calls"] and each["calls"] * each["seconds"] for each in programs]
    return {
        "stage": place.stage,
        "accelerator": card.name,
        "chips": len(chips),
        "steps": method.recipe.collect.shards if place.stage == "collect" else 1,
        "memory_gb": memory,
        "usable_gb": card.usable_gb,
        "fits": not advice,
        "collectives": sum(each["collectives"] for each in programs),
        "seconds": None if None in times else sum(times),
        "advice": " ".join([*advice, _larger(card, memory)]) if advice else None,
        "programs": programs,
    }


def _program(workload: Workload, place: Place, mesh: Mesh) -> dict[str, Any]:
    arguments = workload.placed_arguments(mesh)
    traced = workload.function.trace(*arguments)
    if place.card.kind == "tpu":
        traced.lower(lowering_platforms=("tpu",))
    compiled = traced.lower().compile(_QUICKLY)
    plan = compiled.memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    for leaf in jax.tree.leaves(workload.beside):
        held += math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
    totals = Kernels(compiled.as_text(), place.card, place.hosts).totals(workload.turns)
    return {
        "name": workload.name,
        "chips": jax.tree.leaves(arguments)[0].sharding.num_devices,
        "calls": workload.calls,
        "memory_gb": (held + plan.temp_size_in_bytes) / 1e9,
        "tflop": totals["operations"] / 1e12,
        "traffic_gb": totals["bytes"] / 1e9,
        "kernels": round(totals["kernels"]),
        "collectives": round(totals["collectives"]),
        "convolutions": round(totals["convolutions"]),
        "fused_convolutions": round(totals["fused"]),
        "seconds": totals["seconds"],
    }


def _weights_too_large(state: State, place: Place, recipe: Recipe) -> str | None:
    """The advice for a network that no smaller batch would make room for."""
    trains = place.stage == "train"
    held = (state, state.params) if trains else state.params
    shares = place.hosts * place.each if trains and recipe.train.shard_parameters else 1
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(held)) / shares / 1e9
    if size <= place.card.usable_gb:
        return None
    if not trains:
        return f"The weights alone take {size:.1f} GB a chip. Make the network smaller."
    return (
        f"The weights, their gradients and the optimiser's state alone take {size:.1f} GB a chip. "
        "Make the network smaller, or use more chips with train.shard_parameters=true."
    )


def _larger(card: cards.Card, memory_gb: float) -> str:
    names = [c.name for c in cards.CARDS if c.kind == card.kind and c.usable_gb >= memory_gb]
    if not names:
        return f"As it is, no {card.kind.upper()} that Sparring knows would hold it."
    return f"As it is, it would fit {', '.join(names)}."
