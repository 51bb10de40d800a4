"""The body of `POST /v2/models/LINE/rewards`, and the token that the route may need."""

import hmac
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparring.common.errors import InputError
from sparring.store.decisions.rows import is_decision_id

TOKEN_VARIABLE = "SPARRING_REWARDS_TOKEN"
MOST_BYTES = 4 << 20

_EXAMPLE = '{"decision": ID, "reward": 1.0, "done": true}'
_KEYS = {"decision", "reward", "done"}


class Access(NamedTuple):
    token: str = ""
    on_loopback: bool = True

    @property
    def is_closed(self) -> bool:
        return not (self.token or self.on_loopback)

    def admits(self, authorization: str) -> bool:
        if not self.token:
            return self.on_loopback
        scheme, _, given = authorization.partition(" ")
        tokens = (each.encode(errors="surrogateescape") for each in (given.strip(), self.token))
        return scheme.lower() == "bearer" and hmac.compare_digest(*tokens)


def read_rewards(
    body: bytes, bounds: Sequence[float]
) -> tuple[list[tuple[str, float, bool]], dict[int, str]]:
    """The sound ones as `(decision, reward, done)`, and the fault of each other by its index."""
    try:
        items = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON: {error}.") from error
    if not isinstance(items, list):
        raise InputError(f"The body must be a list of rewards: [{_EXAMPLE}].")
    faults = {index: fault for index, item in enumerate(items) if (fault := _fault(item, bounds))}
    sound = [item for index, item in enumerate(items) if index not in faults]
    return [(r["decision"], float(r["reward"]), r.get("done") or False) for r in sound], faults


def _fault(item: Any, bounds: Sequence[float]) -> str | None:
    if not (isinstance(item, dict) and _KEYS - {"done"} <= item.keys() <= _KEYS):
        return f"it must have the form {_EXAMPLE}, in which done is optional"
    if not is_decision_id(item["decision"]):
        return "its decision must be the output 'decision' of an answer"
    if type(item["reward"]) not in (int, float) or not bounds[0] <= item["reward"] <= bounds[1]:
        return (
            f"its reward must be a number from {bounds[0]:g} to {bounds[1]:g} "
            "(production.reward.bounds)"
        )
    return None if isinstance(item.get("done"), bool | None) else "its done must be true or false"
