"""A network inside a larger one, which computes the same until it is trained.

New blocks start as the identity, and nothing old reads a new channel or plane at first.
"""

from typing import Any

import numpy as np

from sparring.learner.state import Tree
from sparring.learner.weights import Arrays

_AFTER_POOLING = ("hidden/kernel", "_pool/kernel", "embed/kernel")
"""Their last inputs are each channel's mean, and then each one's maximum."""


def size_of(params: Tree) -> dict[str, Any]:
    """`model.channels` and `model.blocks`."""
    trunk = params["trunk"]
    blocks = sum(name.endswith("_a") for name in trunk)
    return {"channels": trunk["stem"]["bias"].size, "blocks": blocks}


def grown(old: Arrays, fresh: Arrays) -> Arrays:
    """States by path. What `fresh` lacks is dropped, and an optimiser's new moments stay zero."""
    channels = old["params/trunk/stem/bias"].size, fresh["params/trunk/stem/bias"].size
    return {
        name: _inside(old[name], new, channels if name.endswith(_AFTER_POOLING) else None)
        if name in old
        else new
        for name, new in fresh.items()
    }


def _inside(old: np.ndarray, new: np.ndarray, channels: tuple[int, int] | None) -> np.ndarray:
    if old.shape == new.shape:
        return old
    new, outputs = new.copy(), old.shape[-1]
    if old.ndim == 1:
        new[:outputs] = old
        return new
    inputs = np.arange(old.shape[-2])
    if channels:
        inputs[-channels[0] :] += channels[1] - channels[0]
    new[..., :outputs] = 0
    new[..., inputs, :outputs] = old
    return new
