"""How many devices a step has, and whether a batch divides over them. Needs no JAX."""

import os
from typing import NamedTuple

from sparring.common.errors import InputError
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.training import Train

_MOST_CPU_DEVICES = 8


class DeviceSetup(NamedTuple):
    """What JAX fixes at a process's first computation."""

    cpus: int
    gpu_deterministic: bool


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_device_count(recipe: Recipe, processes: int = 1) -> int:
    if recipe.cpu_devices != "auto":
        return recipe.cpu_devices
    # One XLA device gains little from a second core. A power of two divides usual batches.
    count = min(1 << (max(core_count() // processes, 1).bit_length() - 1), _MOST_CPU_DEVICES)
    while recipe.train.batch_size % (count * processes * recipe.train.accumulate) and count > 1:
        count //= 2
    return count


def require_divisible(train: Train, devices: int) -> None:
    unit = devices * train.accumulate
    if remainder := train.batch_size % unit:
        below = train.batch_size - remainder
        parts = f" in train.accumulate={train.accumulate} parts" if train.accumulate > 1 else ""
        raise InputError(
            f"train.batch_size={train.batch_size} does not divide over {devices} devices{parts}. "
            f"Use a multiple of {unit}, such as {f'{below} or ' if below else ''}{below + unit}."
        )


def require_fits(train: Train, each: int | None) -> None:
    """Checks `train` against hosts of `each` devices, or of a number that is not known yet."""
    if train.devices:
        if each and each < train.devices:
            raise InputError(
                f"train.devices={train.devices}, but training has only {each} to use. Lower it, "
                "or remove it."
            )
        each = train.devices
    elif train.fit_devices and train.hosts == 1:
        each = 1
    require_divisible(train, (each or 1) * train.hosts)


def require_batch_fits_cluster(recipe: Recipe) -> None:
    """Checks the batch against the devices that `cluster.train` will have."""
    if accelerator := recipe.cluster.train.accelerator:
        require_fits(recipe.train, accelerator.count)
    else:
        require_fits(recipe.train, None if recipe.cpu_devices == "auto" else recipe.cpu_devices)
