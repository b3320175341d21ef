"""Readings and labels as the bytes of their files."""

import json
from typing import Any, NamedTuple

import carla
import cv2
import msgspec
import numpy as np
from isal import igzip

from routestore.frames.decoding import Pixels
from routestore.frames.rig import AnyCamera, DepthCamera, InstanceCamera, SemanticCamera
from routestore.previews import AnyPreview, LabelImagePreview, PicturePreview

# CARLA spreads 1,000 m over 24 bits, with the high byte in blue.
_DEPTH_WEIGHTS = np.array([[65536, 256, 1, 0]])
_DEPTH_STEP_M = 1000 / (2**24 - 1)
_RED = 2

_encoder = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())


class Encoded(NamedTuple):
    content: bytes | memoryview
    preview: AnyPreview


def _check_finite(field: Any, place: str) -> None:
    try:
        json.dumps(field, allow_nan=False)
    except ValueError:
        raise ValueError(f"{place} is not finite: {field}") from None


def json_gz(value: object, name: str) -> bytes:
    """Raises ValueError on NaN or infinity, which the encoder would write as null."""
    text = _encoder.encode(value)
    if nulls := text.count(b"null"):
        plain = msgspec.to_builtins(value, enc_hook=_encoder.enc_hook)
        records = plain if isinstance(plain, list) else [plain]
        fields = [pair for record in records for pair in record.items()]
        if nulls != sum(field is None for _, field in fields):
            for key, field in fields:
                _check_finite(field, f"{name}: '{key}'")
    return igzip.compress(text, 1, mtime=0)


def _bgra(image: carla.Image) -> Pixels:
    """A view that is valid only while `image` lives."""
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)


def _grey_blocks(bgra: Pixels) -> cv2.typing.MatLike:
    """The mean of each block of 8 by 8 pixels, with the edges padded as a JPEG pads them."""
    height, width, _ = bgra.shape
    grey = cv2.cvtColor(bgra, cv2.COLOR_BGRA2GRAY)
    grey = cv2.copyMakeBorder(grey, 0, -height % 8, 0, -width % 8, cv2.BORDER_REPLICATE)
    for _ in range(3):  # OpenCV has a fast path only for halving
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return grey


def _file_content(suffix: str, pixels: cv2.typing.MatLike, *options: int) -> memoryview:
    """OpenCV reports a failure only by a flag. The gate would take the preview's word for whatever it had written."""
    is_whole, content = cv2.imencode(suffix, pixels, options)
    if not is_whole:
        raise ValueError(f"OpenCV failed to encode a {suffix} file.")
    return content.data


def jpeg(bgra: Pixels, quality: int) -> Encoded:
    preview = PicturePreview((bgra.shape[1], bgra.shape[0]), _grey_blocks(bgra))
    return Encoded(_file_content(".jpg", bgra, cv2.IMWRITE_JPEG_QUALITY, quality), preview)


def png(pixels: cv2.typing.MatLike) -> Encoded:
    """Of depth or classes. Where there are three channels, the classes are in the red one."""
    values = cv2.extractChannel(pixels, _RED) if pixels.ndim == 3 else pixels
    return Encoded(_file_content(".png", pixels), LabelImagePreview.of(values))


def _depth_steps(bgra: Pixels, camera: DepthCamera) -> cv2.typing.MatLike:
    scale = _DEPTH_STEP_M * ((1 << camera.bits) - 1) / camera.range_m
    if camera.bits == 8:
        return cv2.transform(bgra, _DEPTH_WEIGHTS * scale)
    steps = (bgra.view(">u4")[..., 0] >> 8).astype(np.float32)
    return np.asarray(np.minimum(steps * np.float32(scale) + np.float32(0.5), 65535), np.uint16)


def picture(image: carla.Image, camera: AnyCamera, jpeg_quality: int) -> Encoded:
    """Raises ValueError if it is not of the camera's size, which would make the stored intrinsics wrong."""
    if (image.width, image.height) != (camera.width, camera.height):
        raise ValueError(f"The server sent {image.width}x{image.height} pixels for the camera {camera.name}.")
    bgra = _bgra(image)
    if isinstance(camera, DepthCamera):
        return png(_depth_steps(bgra, camera))
    if isinstance(camera, SemanticCamera):
        return png(cv2.extractChannel(bgra, _RED))
    if isinstance(camera, InstanceCamera):
        return png(cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR))
    return jpeg(bgra, jpeg_quality)
