"""The decision log as a file of JSON lines, for the user's own trainer."""

import json
from pathlib import Path

from sparring.acting.exploration import Exploration, declared_parts
from sparring.common import pulse
from sparring.experience.base import Experience
from sparring.experience.decisions import Decisions
from sparring.methods.external.settings import ExternalProduction
from sparring.store.decisions.rows import decision_id, observed

_FIELDS = ("time", "generation", "step", "probability", "reward", "missing", "done")
_ROWS_AT_ONCE = 1024


def write_decisions(production: ExternalProduction, experience: Experience, path: Path) -> Path:
    """Observations and actions have the names and the values that the server's clients know."""
    exploration = Exploration(declared_parts(production.action.built()), production)
    with path.open("w", encoding="utf-8") as file:
        for page in Decisions(experience).for_training():
            for start in range(0, len(page), _ROWS_AT_ONCE):
                rows = page[start : start + _ROWS_AT_ONCE]
                arrays = observed(rows) | exploration.from_policy_form(rows["action"])
                arrays |= {name: rows[name] for name in _FIELDS}
                columns = {name: array.tolist() for name, array in arrays.items()}
                columns["decision"] = [
                    decision_id(*id_) for id_ in rows[["time", "serial"]].tolist()
                ]
                columns["episode"] = [f"{each:016x}" for each in rows["episode"].tolist()]
                for values in zip(*columns.values(), strict=True):
                    file.write(json.dumps(dict(zip(columns, values, strict=True))) + "\n")
            pulse.beat()
    return path
