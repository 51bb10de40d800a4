"""Setting JAX up for a step: how many devices, and the mesh over them."""

import os
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sparring.common import accelerators
from sparring.common.errors import InputError
from sparring.learner.state import Tree
from sparring.recipe.batch_checks import cpu_device_count, require_divisible, require_fits
from sparring.recipe.cluster import ACCELERATOR_VARIABLE
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.training import Train
from sparring.reporting import events

DATA = "data"
_PLUG_INS = {"gpu": "cuda12", "tpu": "tpu"}


def configure(recipe: Recipe, processes: int = 1) -> None:
    """Call before the first computation. A device count in the environment wins over the recipe."""
    _time_compilations()
    if accelerators.present() != "gpu":
        # The extra `estimate` brings JAX's CUDA plug-in, which would print all that it lacks.
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    if recipe.gpu_deterministic:
        accelerators.ask_for_equal_bits()
    if "JAX_NUM_CPU_DEVICES" in os.environ or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    try:
        jax.config.update("jax_num_cpu_devices", cpu_device_count(recipe, processes))
    except RuntimeError as error:
        # A program that has already computed something keeps the devices that it has.
        if "initialized" not in str(error):
            raise


@cache
def _time_compilations() -> None:
    def tell(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/") and end_time - start_time > 0.005:
            events.emit("compiled", start=start_time, end=end_time)

    jax.monitoring.register_event_time_span_listener(tell)
    events.emit("ready", pid=os.getpid())


def require_promised(stage: str) -> None:
    """JAX falls back on the CPU in silence, where a paid accelerator's step would take days."""
    if not (promise := os.environ.get(ACCELERATOR_VARIABLE)):
        return
    kind, _, count = promise.partition(":")
    try:
        found = len(jax.local_devices(backend=kind))
    except RuntimeError as error:
        found, why = 0, f" ({error})"
    else:
        why = ""
    # A TPU chip may be two devices, or one.
    if found < (int(count) if kind == "gpu" else 1):
        raise InputError(
            f"cluster.{stage}.accelerator asks for {count} {kind.upper()}, and JAX finds {found}"
            f"{why}. Set cluster.{stage}.image to the {'cuda' if kind == 'gpu' else kind} "
            "variant, and check the node's driver."
        )
    require_sound_libraries()


def require_sound_libraries() -> None:
    """JAX only logs that cuBLAS 12.8 to 13.1 can give wrong products on data-centre Blackwells."""
    from jax._src.lib import cuda_versions

    device = jax.local_devices()[0]
    affected = str(getattr(device, "compute_capability", "")).startswith(("10.", "11."))
    if affected and cuda_versions and 120800 <= cuda_versions.cublas_get_version() < 130200:
        raise InputError(
            f"On the {device.device_kind}, a cuBLAS before 13.2 can corrupt results without a "
            "sign. Use the image variant cuda13, or uninstall any jax-cuda12-plugin and "
            f"jax-cuda12-pjrt and run: pip install 'jax[cuda13]=={jax.__version__}' "
            "'nvidia-cublas>=13.2'"
        )


def unused_accelerator() -> str | None:
    """Says what to do if this machine has an accelerator and JAX has fallen back on the CPU."""
    if jax.default_backend() != "cpu" or not (kind := accelerators.meant_for_jax()):
        return None
    return (
        f"This machine has a {kind.upper()}, but JAX finds only the CPU. Check the driver, and "
        f"run: pip install 'jax[{_PLUG_INS[kind]}]=={jax.__version__}'. To choose the CPU, set "
        "JAX_PLATFORMS=cpu."
    )


def require_machine_used(recipe: Recipe) -> None:
    """A local run computes on the machine's accelerators, or the user learns that it does not."""
    require_sound_libraries()
    if advice := unused_accelerator():
        # A small agent trains well on a CPU, but one that is sized for accelerators takes days.
        if any(recipe.cluster.placement(stage).accelerator for stage in ("collect", "train")):
            raise InputError(f"The recipe '{recipe.name}' asks for an accelerator. {advice}")
        events.warn(advice)
    if recipe.train.hosts > 1 and (kind := jax.default_backend()) != "cpu":
        raise InputError(
            f"train.hosts={recipe.train.hosts} would train on this machine's CPU and leave its "
            f"{kind.upper()}s idle. Set train.hosts=1 to use them. To rehearse several "
            "hosts on the CPU, set JAX_PLATFORMS=cpu."
        )


def local_mesh(rows: int = 0) -> Mesh:
    """All devices of this host, for collection and evaluation; or the most that divide `rows`."""
    devices = jax.local_devices()
    while rows % len(devices):
        devices = devices[:-1]
    return Mesh(np.array(devices), (DATA,))


def training_mesh(train: Train, useful: int | None = None) -> Mesh:
    """All devices of all hosts, if the batch divides over them.

    One host uses at most `useful` of them, unless the recipe asks for its own number or for shards.
    """
    # On a TPU slice, ids follow chip coordinates, and a host must hold adjacent rows.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    if train.devices:
        require_fits(train, len(devices))
        devices = devices[: train.devices]
    elif jax.process_count() == 1 and (train.fit_devices or useful):
        devices = devices if train.shard_parameters else devices[:useful]
        while train.batch_size % (len(devices) * train.accumulate) and len(devices) > 1:
            devices = devices[:-1]
    require_divisible(train, len(devices))
    return Mesh(np.array(devices), (DATA,))


def require_batch_fits(train: Train) -> None:
    """Checks the batch against `train.hosts` hosts like this one."""
    require_fits(train, jax.local_device_count())


def spare_device(mesh: Mesh) -> Any:
    """One of this host's devices that is not in the mesh, or None."""
    return next((each for each in jax.local_devices() if each not in mesh.local_devices), None)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh, tree: Tree) -> Tree:
    """Shardings that split each leaf along its first axis, and copy scalars."""
    rows = NamedSharding(mesh, PartitionSpec(DATA))
    return jax.tree.map(lambda leaf: rows if leaf.ndim else replicated(mesh), tree)


def by_largest_axis(mesh: Mesh, tree: Tree) -> Tree:
    """Shardings that split each leaf along the longest axis that divides, if there is one."""

    def sharding(leaf: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, length in enumerate(leaf.shape) if length % mesh.size == 0]
        if not axes:
            return replicated(mesh)
        axis = max(axes, key=leaf.shape.__getitem__)
        return NamedSharding(mesh, PartitionSpec(*[None] * axis, DATA))

    return jax.tree.map(sharding, tree)


def local_rows(mesh: Mesh, batch_size: int) -> range:
    """The rows of a batch that this host's devices hold."""
    mine = [
        i for i, device in enumerate(mesh.devices) if device.process_index == jax.process_index()
    ]
    each = batch_size // mesh.size
    return range(mine[0] * each, (mine[-1] + 1) * each)
