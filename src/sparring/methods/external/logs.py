"""The held-out logs on which a `policy.onnx` is judged without a scorer."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from sparring.acting.exploration import Arrays
from sparring.arena.off_policy_gate import CannotJudgeError
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.data.pieces import Cut, Piece
from sparring.data.tables.files import UnreadableError
from sparring.data.tables.finding import find_logs, open_log
from sparring.data.tables.layout import Layout
from sparring.data.tables.repeats import first_of_each
from sparring.data.tables.rows import RowChecker, sketch_of
from sparring.envs.base import MASK
from sparring.envs.spaces import actions_to_json
from sparring.envs.unsimulated.settings import Box, Space, SpacesSettings
from sparring.experience.base import Experience
from sparring.experience.logged import held_out_rows
from sparring.methods.external.settings import ExternalRecipe
from sparring.store.folders import unpack


def read_held_out(recipe: ExternalRecipe, experience: Experience, explorer: Any) -> Arrays | None:
    """`evaluate.data`, or else the decision log's held-out rows, as `LoggedReferee` takes them."""
    if not (recipe.evaluate.columns and recipe.served):
        return held_out_rows(experience)
    names = {name.split("/")[-1]: name for name in explorer.observed}
    mask, inputs = names.pop(MASK, None), explorer.model.inputs
    seen = {key: _space_of(inputs[name]) for key, name in names.items()}
    observation = seen if len(seen) > 1 else next(iter(seen.values()))
    try:
        spaces = SpacesSettings(
            name="spaces",
            observation=observation,
            action=recipe.served.action,
            action_mask=bool(mask),
        )
        own = spaces.build(Seed(0), testing=False).interface
        # A whole `envs.stored.record` would need JAX.
        actions = actions_to_json(own.actions)
        layout = Layout({"actions": actions, "interface": own.record(), "masked": own.masked})
        rows = _rows(layout, RowChecker(layout, recipe.evaluate.columns), experience)
    except (InputError, UnreadableError) as error:
        problem = str(error).replace("data.columns", "evaluate.columns").rstrip(".")
        raise CannotJudgeError(f"evaluate.data cannot be read. {problem}") from error
    if rows is None:
        return None
    found = {name: rows[name] for name in ("action", "probability", "reward")}
    for field in layout.observed:
        key = field.keys[-1] if len(names) > 1 else next(iter(names))
        found[mask if field is layout.mask else names[key]] = rows[field.name]
    ends = np.append(rows["episode"][1:] != rows["episode"][:-1], True)
    return found | {"ends": ends, "explore": np.zeros(len(rows))}


def _space_of(spec: Any) -> Space:
    """A cast would cut 2.7 to 2, where the server refuses it."""
    dtype: Any = "float32" if spec.dtype.kind == "f" else "int32"
    return Space(box=Box(shape=list(spec.shape), dtype=dtype))


def _rows(layout: Layout, checker: RowChecker, experience: Experience) -> np.ndarray | None:
    """By episode and step. Leaving out a bad row could leave out bad rewards, so none is."""
    parts = []
    with tempfile.TemporaryDirectory(prefix="sparring-") as folder:
        for dataset in experience.held_out:
            unpack(experience.store, dataset, Path(folder))
        for file in find_logs(folder, None, None) if experience.held_out else ():
            # The fingerprint tells one file's rows from another's.
            whole = Piece(file, None, Cut(file.size, file.fingerprint, 0))
            batches = list(checker.read(open_log(whole)))
            for row, column, reason, _ in (fault for batch in batches for fault in batch.faults):
                where = f"{Path(file.name).name}, row {row}{f', column {column!r}' * bool(column)}"
                raise InputError(f"{where} {reason}. Mend or remove it")
            if batches:
                parts.append(np.concatenate([batch.rows for batch in batches]))
    if not sum(map(len, parts)):
        return None
    rows = np.concatenate(parts)
    if not checker.columns.step:  # Then nothing names a row in two files alike.
        begins = first_of_each([sketch_of(layout, part) for part in parts]) & (rows["step"] == 0)
        rows = rows[np.isin(rows["episode"], rows["episode"][begins])]
    # A copy of a row is no more evidence.
    rows = rows[np.unique(rows[["episode", "step", "digest"]], return_index=True)[1]]
    if ((np.diff(rows["episode"]) == 0) & (np.diff(rows["step"]) == 0)).any():
        raise InputError("Different rows have the same episode and step. Name episodes uniquely")
    return np.asarray(rows)
