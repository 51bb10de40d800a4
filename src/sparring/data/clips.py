"""The frames of a video at given times."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

_SAME_SECONDS = 1e-4


def frames_at(stream: BinaryIO, times: Sequence[float], tolerance: float) -> Iterator[np.ndarray]:
    """The frame nearest to each time, decoded one by one. All times are in seconds.

    Raises `ValueError` if the nearest is more than `tolerance` away.
    """
    import av

    stream.seek(0)
    with av.open(stream, "r", format="mp4") as video:
        last = np.inf
        for time in times:
            if time < last:  # The video is sought to the key frame before.
                video.seek(int(max(time - tolerance, 0) * av.time_base))
                decoded, near = video.decode(video=0), list[Any]()
            last = time
            while not near or near[-1].time < time - _SAME_SECONDS:
                if (frame := next(decoded, None)) is None:
                    break
                near = [*near[-1:], frame]
            distances = [abs(frame.time - time) for frame in near]
            if not min(distances, default=np.inf) <= tolerance + _SAME_SECONDS:
                raise ValueError(f"it has no frame at {time:.2f} s")
            yield near[np.argmin(distances)].to_ndarray(format="rgb24")
