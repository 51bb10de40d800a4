"""A checkpoint as files that need no Sparring, and the trial of those files before a promotion."""

import json
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparring.arena.results import Evaluation
from sparring.common.errors import (
    InputError,
    MissingExtraError,
    SparringError,
    StoreError,
    TerminatedError,
    missing_extra,
)
from sparring.export.models import answer_fault
from sparring.export.onnx import loader
from sparring.loop.agents import load_agent
from sparring.recipe.schema import PRIVATE
from sparring.reporting.events import warn
from sparring.reporting.model_card import model_card
from sparring.store import folders
from sparring.store.code_imports import stored_recipe
from sparring.store.exports import ONNX_FILE, Export, export_id, find_export
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.plan import Plan
from sparring.store.records.results import Trained
from sparring.store.upkeep.gone import PARAMS_BLOB, require_checkpoint

Files = dict[str, bytes]

_ABOUT = "about.json"


@dataclass(frozen=True)
class _Draft:
    """The costly part of an export. The rest tells of scores and standing, which come later."""

    files: Files
    about: dict[str, Any]
    """The `facts` for `policy.json`, and the `meaning` and `note` for the model card."""


def write_export(line: Line, generation: int, form: str, folder: Path) -> dict[str, Any]:
    """Fills an empty folder, and returns the facts. Another program's is given as it wrote it."""
    require_checkpoint(line, generation)
    train = line.manifest(generation, "train")
    if folders.files_of(train):
        _require_form(train, form)
        folders.unpack(line.store, train, folder, links=True)
        return _facts(line, train)
    files, facts = export_files(line, generation, form)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return facts


def export_files(line: Line, generation: int, form: str) -> tuple[Files, dict[str, Any]]:
    """The files of a policy that Sparring trained, by name, and the facts about them."""
    require_checkpoint(line, generation)
    train = line.manifest(generation, "train")
    draft = _kept_draft(line, generation, form) or _draft(line, generation, form)
    facts = _facts(line, train) | draft.about["facts"]
    return draft.files | {
        "policy.json": json.dumps(facts, indent=2).encode() + b"\n",
        "README.md": model_card(facts, draft.about["meaning"], draft.about["note"]).encode(),
        PARAMS_BLOB: line.store.read(train, PARAMS_BLOB),
    }, facts


def stored_export(line: Line, generation: int, form: str, origin: Provenance) -> Export | None:
    """Made if it is not there yet, from the very files that were tried if those are kept.

    A baseline has none.
    """
    if found := find_export(line, generation, form):
        _require_form(found.manifest, form)
        return found
    if rule := line.manifest(generation, "train").result(Trained).baseline:
        warn(
            f"The champion is the baseline {rule}, and a rule cannot be exported. The first "
            "export will be that of the first challenger to beat it."
        )
        return None
    files, _ = export_files(line, generation, form)
    out = line.store.attempt(export_id(line, generation, form))
    for name, data in files.items():
        out.write(folders.FILES + name, data)
    inputs = [line.id(generation, "train")]
    manifest = out.commit(origin, "export", generation, inputs, {"format": form})
    _drop_draft(line, generation, form)
    return Export(line.store, manifest)


def export_fault(line: Line, generation: int, form: str) -> str | None:
    """Why this checkpoint's export does not load and answer, or None if it does.

    A missing extra and a store that fails are not the checkpoint's fault, and are raised.
    """
    train = line.manifest(generation, "train")
    if train.result(Trained).baseline:
        return None  # A rule has no export, and is champion all the same.
    try:
        if folders.files_of(train):
            fault = _folder_fault(line, train, form)
        else:
            fault = _policy_fault(line, train, form)
    except (MissingExtraError, StoreError, TerminatedError, OSError):
        raise
    except Exception as error:  # noqa: BLE001 (a method's own code runs here)
        return " ".join((str(error) if isinstance(error, SparringError) else repr(error)).split())
    name = f"{line.name}@{generation}"
    return fault and f"The export of {name} does not answer. {' '.join(fault.split())}"


def _folder_fault(line: Line, train: Manifest, form: str) -> str | None:
    if form != "onnx" and not (ONNX_FILE in folders.files_of(train) and find_spec("onnxruntime")):
        return None  # The export is the folder itself, which only the user's program can read.
    return answer_fault(loader.load_stored(line.store, train))


def _policy_fault(line: Line, train: Manifest, form: str) -> str | None:
    from sparring.export import stablehlo

    generation = train.generation or 0
    draft = _kept_draft(line, generation, form) or _draft(line, generation, form)
    lowered = stablehlo.load_model(generation, draft.files, line.store.read(train, PARAMS_BLOB))
    # The module was lowered for every batch size, and each that is tried costs a compilation.
    if fault := answer_fault(lowered, batches=[1]):
        return fault
    if form == "onnx":
        model = loader.load_model(f"{line.name}@{generation}", generation, draft.files[ONNX_FILE])
        first = {
            name: lowered.first_carry[name].astype(zeros.dtype)
            for name, zeros in model.first_carry.items()
        }
        if fault := answer_fault(replace(model, first_carry=first)):
            return fault
    _keep_draft(line, train, form, draft)
    return None


def _require_form(folder: Manifest, form: str) -> None:
    if form == "onnx" and ONNX_FILE not in folders.files_of(folder):
        raise InputError(
            f"{folder.line}@{folder.generation} has no {ONNX_FILE}, and Sparring cannot convert "
            "another program's checkpoint. Have train.command write one."
        )


def _draft(line: Line, generation: int, form: str) -> _Draft:
    agent = load_agent(line.store, line.id(generation, "train"))
    if agent.baseline:
        raise InputError(
            f"{agent.name} is the baseline {agent.baseline}. A rule is Python code, which can be "
            "served but not exported. Export a trained generation."
        )
    if form == "onnx" and not all(map(find_spec, ["onnx", "onnxruntime"])):
        raise missing_extra("An export to ONNX", "onnx")
    from sparring.export import stablehlo

    policy, params, note = agent.policy(), agent.params, ""
    files, facts = stablehlo.files(policy, params, agent.recipe.method)
    if form == "onnx":
        from sparring.export.onnx import model

        network = agent.network_policy()
        files[ONNX_FILE], facts["onnx"] = model.export(network, params)
        note = network.description.removeprefix(policy.description).strip()
    return _Draft(files, {"facts": facts, "meaning": policy.description, "note": note})


def _draft_id(line: Line, generation: int, form: str) -> str:
    return f"{export_id(line, generation, form)}-tried"


def _keep_draft(line: Line, train: Manifest, form: str, draft: _Draft) -> None:
    """Only the newest and the canary's are kept, so that those never promoted do not pile up."""
    generation, registry = train.generation or 0, line.registry()
    others = {registry.latest, *registry.waiting[-1:], *list(registry.canaries())[-3:]}
    for earlier in others - {generation, registry.canary and registry.canary.generation}:
        _drop_draft(line, earlier, form)
    out = line.store.attempt(_draft_id(line, generation, form))
    for name, data in (draft.files | {_ABOUT: json.dumps(draft.about).encode()}).items():
        out.write(name, data)
    origin = Provenance(**train.model_dump(include=set(Provenance.model_fields)))
    out.commit(origin, "export", generation, [train.id], {"format": form})


def _kept_draft(line: Line, generation: int, form: str) -> _Draft | None:
    with line.store.skip_damaged():
        if kept := line.store.find(_draft_id(line, generation, form)):
            files = {name: line.store.read(kept, name) for name in kept.blobs}
            about = json.loads(files.pop(_ABOUT))
            return _Draft(files, about)
    return None


def _drop_draft(line: Line, generation: int, form: str) -> None:
    if kept := line.store.find_undamaged(_draft_id(line, generation, form)):
        line.store.remove(kept)


def _facts(line: Line, train: Manifest) -> dict[str, Any]:
    generation, recipe = train.generation or 0, stored_recipe(line.store, train.recipe)
    plan, trained = line.manifest(generation, "plan").result(Plan), train.result(Trained)
    evaluation = line.find(generation, "evaluate")
    return {
        "reference": f"{line.name}@{generation}",
        "champion": line.registry().champion == generation,
        "method": recipe.method,
        "description": recipe.description,
        "params_sha256": trained.params_sha256,
        "scores": evaluation.result(Evaluation).scores if evaluation else {},
        "lineage": {
            "checkpoint": train.id,
            "parent": plan.parent,
            "datasets": plan.datasets,
            "updates": trained.updates,
            **train.model_dump(
                include={"created", "run_id", "code_version", "image", "seed", "recipe_sha256"}
            ),
        },
        "recipe": recipe.model_dump(mode="json", exclude=set(PRIVATE)),
    }
