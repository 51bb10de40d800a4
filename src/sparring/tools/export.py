"""A checkpoint's policy as files that run with JAX alone."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import safetensors.numpy
from jax import export

from sparring.errors import InputError, SparringError
from sparring.learner.state import Tree
from sparring.learner.weights import PARAMS_BLOB, flatten, is_key, leaf_name
from sparring.loop.checkpoints import Checkpoint, load_reference
from sparring.methods.base import Policy, build_method
from sparring.reporting.events import warn
from sparring.reporting.model_card import model_card
from sparring.store.line import Line
from sparring.store.store import Store

PLATFORMS = ("cpu", "cuda", "tpu")
_NOT_EXPORTABLE = (
    NotImplementedError,
    TypeError,
    ValueError,
    jax.errors.InconclusiveDimensionOperation,
)


def export_policy(store: Store, reference: str, folder: Path, force: bool) -> dict[str, Any]:
    """Writes the export and returns its `policy.json`, with the folder and its files."""
    checkpoint = load_reference(store, reference)
    try:
        _require_room(folder, force)
        policy = build_method(checkpoint.recipe).policy()
        exported = _lower(policy, checkpoint)
        facts = _facts(store, checkpoint, exported)
        files = {
            PARAMS_BLOB: store.read(checkpoint.manifest, PARAMS_BLOB),
            "carry.safetensors": safetensors.numpy.save(flatten(_first_carry(policy))),
            "policy.jaxexport": bytes(exported.serialize()),
            "policy.mlir": exported.mlir_module().encode(),
            "policy.json": json.dumps(facts, indent=2).encode() + b"\n",
            "README.md": model_card(facts, policy.description).encode(),
        }
        _write(folder, files)
    except OSError as error:
        raise InputError(f"Cannot write the export to {folder}: {error.strerror}.") from error
    return facts | {"folder": str(folder.absolute()), "files": sorted(files)}


def _require_room(folder: Path, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. An export needs a folder.")
    if folder.exists() and any(folder.iterdir()) and not force:
        raise InputError(
            f"{folder} is not empty. Choose another folder, or pass --force to replace the "
            "export's files in it, README.md among them."
        )


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """Moves the files in once all are whole, so that a full disk spoils no earlier export."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=folder))
    try:
        for name, data in files.items():
            (scratch / name).write_bytes(data)
        for name in files:
            (scratch / name).replace(folder / name)
    finally:
        shutil.rmtree(scratch)


def _plain(tree: Tree) -> Tree:
    """One array, or a dict of arrays by path: containers that any reader knows."""
    arrays = {
        leaf_name(path): jax.random.key_data(leaf) if is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return arrays.get("", arrays)


def _nested(plain: Tree, like: Tree) -> Tree:
    def fill(path: jax.tree_util.KeyPath, leaf: Any) -> jax.Array:
        value = plain[leaf_name(path)] if path else plain
        return jax.random.wrap_key_data(value) if is_key(leaf) else value

    return jax.tree.map_with_path(fill, like)


def _first_carry(policy: Policy) -> dict[str, jax.Array]:
    # Wrapped, so that even a carry of one array has a name to be stored under.
    return dict(_plain({"carry": policy.initial_carry(1)}))


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would write this machine's paths into the module, beside every operation."""
    option = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)


@_without_source_paths()
def _lower(policy: Policy, checkpoint: Checkpoint) -> export.Exported:
    carry_like = {"carry": policy.initial_carry(1)}

    def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        action, carry = policy.act(
            _nested(params, checkpoint.params),
            _nested(carry, carry_like)["carry"],
            _nested(observation, policy.observation),
            jax.random.wrap_key_data(key, impl="threefry2x32"),
        )
        return _plain(action), _plain({"carry": carry})

    (batch,) = export.symbolic_shape("batch")
    array = jax.ShapeDtypeStruct
    arguments = (
        jax.tree.map(lambda x: array(x.shape, x.dtype), _plain(checkpoint.params)),
        jax.tree.map(lambda x: array((batch, *x.shape[1:]), x.dtype), _first_carry(policy)),
        jax.tree.map(lambda x: array((batch, *x.shape), x.dtype), _plain(policy.observation)),
        array((2,), "uint32"),
    )
    # Unused arguments stay, so that the module's signature is the one that policy.json gives.
    function = jax.jit(act, keep_unused=True)
    try:
        try:
            return export.export(function, platforms=PLATFORMS)(*arguments)
        except (NotImplementedError, ValueError) as error:
            exported = export.export(function, platforms=["cpu"])(*arguments)
            warn(f"The export runs on CPUs only: {_first_line(error)}")
            return exported
    except _NOT_EXPORTABLE as error:
        raise SparringError(
            f"The policy of the method '{checkpoint.recipe.method}' cannot be exported for every "
            f"batch size: {_first_line(error)}\nThe method must read that size as x.shape[0], "
            "never by len() or int(). sparring.load_policy can still serve the policy."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _signature(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: {"shape": list(x.shape[1:]), "dtype": x.dtype.name}, tree)


def _facts(store: Store, checkpoint: Checkpoint, exported: export.Exported) -> dict[str, Any]:
    train = checkpoint.manifest
    line, generation = Line(store, train.line), train.generation or 0
    plan, evaluation = line.manifest(generation, "plan"), line.find(generation, "evaluate")
    (params, carry, observation, _), _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    action, _ = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    return {
        "reference": checkpoint.name,
        "champion": line.registry().champion == generation,
        "method": checkpoint.recipe.method,
        "description": checkpoint.recipe.description,
        "parameters": sum(array.size for array in params.values()),
        "params_sha256": train.summary["params_sha256"],
        "scores": evaluation.summary["scores"] if evaluation else {},
        "platforms": list(exported.platforms),
        "jax": jax.__version__,
        "observation": _signature(observation),
        "action": _signature(action),
        "carry": _signature(carry),
        "lineage": {
            "checkpoint": train.id,
            "parent": plan.summary["parent"],
            "datasets": plan.summary["datasets"],
            "updates": train.summary["updates"],
            **train.model_dump(
                include={"created", "run_id", "code_version", "image", "seed", "recipe_sha256"}
            ),
        },
        # An export is passed on, and these sections hold private addresses.
        "recipe": checkpoint.recipe.model_dump(
            mode="json", by_alias=True, exclude={"store", "cluster", "notify", "wandb"}
        ),
    }
