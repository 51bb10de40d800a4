"""Whether a batch divides over its devices. Needs no JAX, so compiling can check it too."""

from sparring.errors import InputError
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.training import Train


def require_divisible(train: Train, devices: int) -> None:
    unit = devices * train.accumulate
    if remainder := train.batch_size % unit:
        below = train.batch_size - remainder
        parts = f" in train.accumulate={train.accumulate} parts" if train.accumulate > 1 else ""
        raise InputError(
            f"train.batch_size={train.batch_size} does not divide over {devices} devices{parts}. "
            f"Use a multiple of {unit}, such as {f'{below} or ' if below else ''}{below + unit}."
        )


def require_batch_fits_cluster(recipe: Recipe) -> None:
    """Checks the batch against the devices that `cluster.train` will have."""
    train, accelerator = recipe.train, recipe.cluster.train.accelerator
    if train.fit_devices and train.hosts == 1:
        each = 1
    elif accelerator:
        each = accelerator.count
    else:
        each = 1 if recipe.cpu_devices == "auto" else recipe.cpu_devices
    require_divisible(train, each * train.hosts)
