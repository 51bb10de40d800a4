"""How frames are kept: small ones as pixels, large ones compressed until they are drawn."""

import io

import numpy as np
from PIL import Image

from sparring.methods.goal.signature import Shape, is_picture

_MOST_RAW_PIXELS = 64 * 64


def is_compressed(shape: Shape) -> bool:
    return is_picture(shape) and shape[2] == 3 and shape[0] * shape[1] > _MOST_RAW_PIXELS


def fit(frame: bytes | np.ndarray, shape: Shape) -> bytes | np.ndarray:
    """A file's bytes or pixels, as they are kept. Raises `OSError` if they are no picture."""
    if isinstance(frame, np.ndarray) and frame.shape == shape and not is_compressed(shape):
        return frame
    if isinstance(frame, bytes):
        image: Image.Image = Image.open(io.BytesIO(frame))
        image.load()
    else:
        image = Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame)
    size, mode = (shape[1], shape[0]), "L" if shape[2] == 1 else "RGB"
    if (
        isinstance(frame, bytes)
        and is_compressed(shape)
        and (image.size, image.mode) == (size, mode)
    ):
        return frame
    image = image.convert(mode).resize(size, Image.Resampling.BILINEAR)
    if not is_compressed(shape):
        return np.asarray(image).reshape(shape)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95)
    return file.getvalue()
