"""A checkpoint as files that need no Sparring."""

import importlib.util
import json
from typing import Any

from sparring.errors import InputError, missing_extra
from sparring.loop.checkpoints import Checkpoint, load_reference
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import PRIVATE
from sparring.reporting.model_card import model_card
from sparring.store import folders
from sparring.store.exports import ONNX_FILE, Export, export_id, find_export
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.upkeep.gone import PARAMS_BLOB, require_checkpoint

Files = dict[str, bytes]


def export_files(line: Line, generation: int, form: str) -> tuple[Files, dict[str, Any]]:
    """The files by name, and the facts about them. Another program's folder is given as it is."""
    require_checkpoint(line, generation)
    train = line.manifest(generation, "train")
    facts = _facts(line, train)
    if names := folders.files_of(train):
        _require_form(train, form)
        return {name: folders.read_file(line.store, train, name) for name in names}, facts
    if form == "onnx" and not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"])):
        raise missing_extra("An export to ONNX", "onnx")
    files = _of_policy(load_reference(line.store, facts["reference"]), facts, form)
    return files | {PARAMS_BLOB: line.store.read(train, PARAMS_BLOB)}, facts


def stored_export(line: Line, generation: int, form: str, origin: Provenance) -> Export:
    """Made if it is not there yet."""
    if found := find_export(line, generation, form):
        _require_form(found.manifest, form)
        return found
    out = line.store.attempt(export_id(line, generation, form))
    for name, data in export_files(line, generation, form)[0].items():
        out.write(folders.FILES + name, data)
    inputs = [line.id(generation, "train")]
    return Export(line.store, out.commit(origin, "export", generation, inputs, {"format": form}))


def _require_form(folder: Manifest, form: str) -> None:
    if form == "onnx" and ONNX_FILE not in folders.files_of(folder):
        raise InputError(
            f"{folder.line}@{folder.generation} has no {ONNX_FILE}, and Sparring cannot convert "
            "another program's checkpoint. Have train.command write one."
        )


def _of_policy(checkpoint: Checkpoint, facts: dict[str, Any], form: str) -> Files:
    """Also adds to `facts`."""
    from sparring.export import stablehlo
    from sparring.methods.base import build_method

    recipe, params = checkpoint.recipe, checkpoint.params
    policy, note = build_method(recipe).policy(), ""
    files, more = stablehlo.files(policy, params, recipe.method)
    facts |= more
    if form == "onnx":
        from sparring.export.onnx import model

        train = recipe.train.model_copy(update={"precision": "float32"})
        network = build_method(recipe.model_copy(update={"train": train})).network_policy()
        files[ONNX_FILE], facts["onnx"] = model.export(network, params)
        note = network.description.removeprefix(policy.description).strip()
    return files | {
        "policy.json": json.dumps(facts, indent=2).encode() + b"\n",
        "README.md": model_card(facts, policy.description, note).encode(),
    }


def _facts(line: Line, train: Manifest) -> dict[str, Any]:
    generation, recipe = train.generation or 0, recipe_from_json(train.recipe)
    plan, evaluation = line.manifest(generation, "plan"), line.find(generation, "evaluate")
    return {
        "reference": f"{line.name}@{generation}",
        "champion": line.registry().champion == generation,
        "method": recipe.method,
        "description": recipe.description,
        "params_sha256": train.summary["params_sha256"],
        "scores": evaluation.summary["scores"] if evaluation else {},
        "lineage": {
            "checkpoint": train.id,
            "parent": plan.summary["parent"],
            "datasets": plan.summary["datasets"],
            "updates": train.summary["updates"],
            **train.model_dump(
                include={"created", "run_id", "code_version", "image", "seed", "recipe_sha256"}
            ),
        },
        "recipe": recipe.model_dump(mode="json", by_alias=True, exclude=set(PRIVATE)),
    }
