"""From an instruction to the vector that the policy is conditioned on."""

import hashlib
import re
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from sparring.common.errors import InputError, missing_extra
from sparring.methods.goal.data_settings import Language


@lru_cache(maxsize=4096)
def embed(settings: Language, instruction: str) -> np.ndarray:  # [settings.size]
    if settings.encoder == "stored":
        raise InputError(
            "With language.encoder=stored the policy takes the dataset's own embeddings. Encode "
            "the instruction with the model that made those."
        )
    if settings.encoder == "words":
        return _hashed(instruction, settings.size)
    vector = np.asarray(_model(settings.encoder).encode(instruction), np.float32)
    if vector.shape != (settings.size,):
        raise InputError(
            f"{settings.encoder} gives {vector.size} values. Set language.size={vector.size}."
        )
    return vector


def _hashed(instruction: str, size: int) -> np.ndarray:
    """A random direction for each word and each pair of neighbours, summed to unit length."""
    words = re.findall(r"\w+", instruction.casefold())
    vector = np.zeros(size, np.float32)
    for term in [*words, *map(" ".join, pairwise(words))]:
        # A hash, since a generator's numbers may change with NumPy's version.
        bits = np.unpackbits(np.frombuffer(hashlib.shake_128(term.encode()).digest(size), np.uint8))
        vector += 2.0 * bits[:size] - 1
    return vector / np.float32(max(float(np.linalg.norm(vector)), 1))


@cache
def _model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ModuleNotFoundError as error:
        raise missing_extra(
            f"language.encoder={name}, being neither stored nor words,", "text"
        ) from error
    try:
        return SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        raise InputError(f"language.encoder={name} cannot be loaded: {error}") from error
