"""Repairing a line, with the learner's knowledge of checkpoints. JAX is imported only if needed."""

from typing import Any

from sparring.common.errors import CorruptError
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store
from sparring.store.upkeep.repair import Action, repair


class LearnerWeights:
    def describe(self, params: bytes) -> dict[str, Any]:
        from safetensors import SafetensorError

        from sparring.learner import weights

        try:
            tree = weights.load_params(params)
        except SafetensorError:
            return {}
        finite = weights.first_non_finite(tree) is None
        return {"params_sha256": weights.params_sha256(tree), "finite": finite}

    def from_state(self, store: Store, checkpoint: Manifest) -> bytes | None:
        import safetensors.numpy

        from sparring.learner.checkpoint import read_arrays

        try:
            arrays = read_arrays(store, checkpoint)
        except (CorruptError, OSError, ValueError, KeyError):  # The last three are Orbax's.
            return None
        params = {
            n.removeprefix("params/"): a for n, a in arrays.items() if n.startswith("params/")
        }
        return safetensors.numpy.save(params)


def repair_line(line: Line, *, apply: bool) -> list[Action]:
    return repair(line, LearnerWeights(), apply=apply)
