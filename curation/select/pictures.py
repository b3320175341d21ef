"""Pictures at the size that the models see."""

from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from curation.pictures import narrowed
from routestore.errors import InputError
from routestore.frames import decoding
from routestore.frames.decoding import Pixels

Picture = Pixels | bytes | Path | None


def _decoded(data: bytes, width: int) -> Pixels:
    if not simplejpeg.is_jpeg(data):
        if (image := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)) is None:
            raise ValueError("it is neither a JPEG nor a PNG")
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)
    full_height, full_width, _, _ = simplejpeg.decode_jpeg_header(data)
    if full_height * full_width > decoding.MAX_PIXELS:
        raise ValueError(f"it claims {full_width}x{full_height} pixels")
    pixels: Pixels = simplejpeg.decode_jpeg(data, fastdct=True, fastupsample=True, min_width=width, min_height=1)
    return pixels


def load(picture: Picture, width: int) -> Pixels | None:
    """Rows of RGB, at most `width` wide, from such rows or from a JPEG's or PNG's bytes or file."""
    if picture is None:
        return None
    try:
        data = decoding.read(picture) if isinstance(picture, Path) else picture
        pixels = _decoded(data, width) if isinstance(data, bytes) else data
        if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise ValueError("give a Path, a file's bytes, or a uint8 array of height x width x 3")
    except (OSError, ValueError, cv2.error) as error:
        raise InputError(
            f"{picture if isinstance(picture, Path) else 'The picture'} cannot be read: {error}."
        ) from error
    return narrowed(pixels, width)


def jpeg(pixels: Pixels, quality: int) -> bytes:
    data: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    return data
