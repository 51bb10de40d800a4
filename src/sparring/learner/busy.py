"""For what share of a few updates the devices ran an operation, by JAX's profiler."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

_FIRST, _UPDATES = 2, 5


class BusyTrace:
    last_update = _FIRST + _UPDATES

    def __init__(self) -> None:
        self.shares: list[float] = []
        """One for each device that did anything, once the last update is done."""
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def after(self, done: int) -> None:
        if done == _FIRST:  # Those before it compile.
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Tracing Python would make the devices wait for it.
            self._folder = tempfile.TemporaryDirectory(prefix="sparring-profile-")
            jax.profiler.start_trace(self._folder.name, profiler_options=options)
        elif done == self.last_update:
            self.close()

    def close(self) -> None:
        if not self._folder:
            return
        with self._folder as folder:
            self._folder = None
            jax.profiler.stop_trace()
            for file in Path(folder).rglob("*.xplane.pb"):
                profile = jax.profiler.ProfileData.from_file(str(file))
                self.shares = busy_shares(profile, jax.default_backend())


def busy_shares(profile: Any, platform: str) -> list[float]:
    """Of the time from the first operation on any device to the end of the last."""
    own = "/host:CPU" if platform == "cpu" else f"/device:{platform.upper()}:"
    planes = (plane for plane in profile.planes if plane.name.startswith(own))
    devices = [spans for plane in planes if (spans := sorted(_operations(plane, platform)))]
    if not devices:
        return []
    began = min(spans[0][0] for spans in devices)
    ended = max(end for spans in devices for _, end in spans)
    return [_covered(spans) / (ended - began) for spans in devices]


def _operations(plane: Any, platform: str) -> Iterable[tuple[float, float]]:
    """A GPU's plane has only its streams. The others also hold whole programs, or threads."""
    for line in plane.lines:
        if platform != "tpu" or line.name == "XLA Ops":
            for event in line.events:
                if platform != "cpu" or any(name == "hlo_op" for name, _ in event.stats):
                    yield event.start_ns, event.start_ns + event.duration_ns


def _covered(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, spans[0][0]
    for start, end in spans:
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
