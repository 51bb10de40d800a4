"""Writes an episode's frames as a video: GIF by Pillow, other formats by FFmpeg."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from sparring.common.errors import InputError, SparringError, missing_extra

_SMALLEST_SIDE = 256
_MOST_GIF_FRAMES = 2000  # Pillow holds them all in memory.


def write_video(path: Path, frames: Iterator[np.ndarray], rate: float) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"--video {path} must end in .gif or .mp4.")
    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    try:
        write(path, map(_enlarged, frames), rate)
    except OSError as error:
        raise SparringError(f"The video {path} could not be written: {error}") from error


def _enlarged(frame: np.ndarray) -> Image.Image:
    """A frame may have one pixel for each cell."""
    factor = max(_SMALLEST_SIDE // max(frame.shape[:2]), 1)
    return Image.fromarray(frame.repeat(factor, 0).repeat(factor, 1))


def _write_gif(path: Path, images: Iterator[Image.Image], rate: float) -> None:
    fast = Image.Quantize.FASTOCTREE
    first, *rest = (image.quantize(method=fast) for image in islice(images, _MOST_GIF_FRAMES))
    if next(images, None):
        raise InputError(
            f"The episode has more than the {_MOST_GIF_FRAMES:,} steps that fit a GIF. Name an "
            f".mp4 file, or add evaluate.max_steps={_MOST_GIF_FRAMES}."
        )
    # Browsers slow down any frame that is shorter than 20 ms.
    first.save(path, save_all=True, append_images=rest, duration=max(1000 / rate, 20), loop=0)


def _write_mp4(path: Path, images: Iterator[Image.Image], rate: float) -> None:
    try:
        import imageio_ffmpeg
    except ModuleNotFoundError as error:
        raise missing_extra("An .mp4 video, unlike a .gif,", "video") from error
    first = next(images)
    writer = imageio_ffmpeg.write_frames(path.absolute(), first.size, fps=rate, macro_block_size=2)
    writer.send(None)
    try:
        for image in chain([first], images):
            writer.send(image.tobytes())
    finally:
        writer.close()
