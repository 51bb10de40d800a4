"""The work of a check. Each pass needs JAX set up in its own way, and so has its own process.

`python -m sparring.tools.device_check.passes FOLDER PASS METHOD...` writes FOLDER/METHOD/PASS.json.
"""

import json
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sparring.common.errors import InputError
from sparring.common.gc_tuning import collect_less_often
from sparring.learner import devices, weights
from sparring.learner.busy import BusyTrace
from sparring.loop.generation import Generation, open_generation
from sparring.loop.machine import describe_machine
from sparring.loop.stages.collect import collect
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.train import train_here
from sparring.recipe.schema import Recipe
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store
from sparring.tools.bench import bench
from sparring.tools.device_check import cases

Found = dict[str, Any]

_RUN = "device-check"
_SECONDS = 2
_COUNTS = ("episodes", "steps", "black_wins", "successes")
_LIBRARIES = re.compile(r"python|jax.*|flax|optax|numpy|libtpu|nvidia_(cu|nccl).*")


def machine(method: str, folder: Path) -> Found:
    try:
        devices.require_sound_libraries()
        refusal = devices.unused_accelerator()
    except InputError as error:
        refusal = str(error)
    described, first = describe_machine(cases.as_shipped(method)), jax.local_devices()[0]
    libraries = described["libraries"].items()
    return {
        "platform": jax.default_backend(),
        "count": jax.local_device_count(),
        "refusal": refusal,
        "device": described["device"]
        | {
            "runtime": first.client.platform_version,
            "compute capability": getattr(first, "compute_capability", None),
            "usable bytes a device": (first.memory_stats() or {}).get("bytes_limit"),
        },
        "libraries": {name: v for name, v in libraries if _LIBRARIES.fullmatch(name)},
    }


def reference(method: str, folder: Path) -> Found:
    """On the CPU. It leaves copies of its store, from which the accelerator does the same work."""
    work = open_generation(begin(cases.exact(method), str(folder / "cpu"), _RUN), 0)
    shutil.copytree(folder / "cpu", folder / "collect")
    counts = _counts(collect(work))
    for name in ("train", "again"):
        shutil.copytree(folder / "cpu", folder / name)
    train_here(work)
    return {"collected": counts}


def compared(method: str, folder: Path) -> Found:
    """Training starts from the CPU's weights and episodes, so each stage answers for itself."""
    recipe = cases.exact(method)
    counts = _counts(collect(_generation(recipe, folder / "collect")))
    cpu, own, again = (_generation(recipe, folder / name) for name in ("cpu", "train", "again"))
    train_here(own)
    train_here(again)
    start, wanted, found = _params(cpu.other(0)), _params(cpu), _params(own)
    errors = {name: update_error(start[name], wanted[name], found[name]) for name in start}
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    summaries = [each.manifest("train").summary for each in (cpu, own, again)]
    return {
        "collected": counts,
        "update_error": errors[worst] if np.isfinite(errors[worst]) else None,
        "worst_array": worst,
        "loss_error": loss_error(summaries[0]["losses"], summaries[1]["losses"]),
        "same_bits": summaries[1]["params_sha256"] == summaries[2]["params_sha256"],
    }


def speed(method: str, folder: Path) -> Found:
    """With the recipe's own sizes, optimiser and precision."""
    with closing(BusyTrace()) as trace:
        return bench(cases.as_shipped(method), _SECONDS, trace) | {"busy": trace.shares}


def update_error(start: np.ndarray, wanted: np.ndarray, found: np.ndarray) -> float:
    """The distance between two results for one array, as a share of how far training moved it.

    Beside the weights themselves, or beside a normaliser's counts, no training at all would look
    close. An array that hardly moves is measured by a little of its size, which rounding follows.
    """
    moved, apart, size = (np.linalg.norm(each) for each in (wanted - start, found - wanted, start))
    return float(apart / (moved + 1e-4 * size + 1e-5))


def loss_error(wanted: dict[str, float], found: dict[str, float]) -> float | None:
    """The worst, relative to the largest loss, since a policy's own may well be near zero."""
    if not any(wanted.values()) or wanted.keys() != found.keys():
        return None
    return max(abs(found[name] - wanted[name]) for name in wanted) / max(map(abs, wanted.values()))


def _generation(recipe: Recipe, store: Path) -> Generation:
    return Generation(Line(Store.open(str(store)), recipe.name), 1, _RUN)


def _params(work: Generation) -> weights.Arrays:
    stored = work.store.read(work.manifest("train"), weights.PARAMS_BLOB)
    arrays = weights.flatten(weights.load_params(stored))
    return {name: array.astype(np.float64) for name, array in arrays.items()}


def _counts(shards: list[Manifest]) -> dict[str, int]:
    known = [key for key in _COUNTS if shards and key in shards[0].summary]
    return {key: sum(shard.summary[key] for shard in shards) for key in known}


PASSES: dict[str, Callable[[str, Path], Found]] = {
    each.__name__: each for each in (machine, reference, compared, speed)
}


def main(folder: str, name: str, *methods: str) -> None:
    """A failure ends the process, since an accelerator's runtime may be unusable after one."""
    for method in methods:
        (own := Path(folder, method)).mkdir(exist_ok=True)
        (unfinished := own / name).write_text(json.dumps(PASSES[name](method, own)))
        unfinished.rename(own / f"{name}.json")


if __name__ == "__main__":
    collect_less_often()
    main(*sys.argv[1:])
