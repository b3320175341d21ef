"""Readings and labels as the bytes of their files."""

import json
from typing import Any

import carla
import cv2
import msgspec
import numpy as np
from isal import igzip

from routestore.frames.decoding import Pixels
from routestore.frames.rig import AnyCamera, DepthCamera, InstanceCamera, SemanticCamera

# CARLA spreads 1,000 m over 24 bits, with the high byte in blue.
_DEPTH_WEIGHTS = np.array([[65536, 256, 1, 0]])
_DEPTH_STEP_M = 1000 / (2**24 - 1)
_RED = 2

_encoder = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())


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


def jpeg(image: carla.Image, quality: int) -> memoryview:
    return cv2.imencode(".jpg", _bgra(image), (cv2.IMWRITE_JPEG_QUALITY, quality))[1].data


def png(pixels: cv2.typing.MatLike) -> memoryview:
    return cv2.imencode(".png", pixels)[1].data


def semantics_png(image: carla.Image) -> memoryview:
    return png(cv2.extractChannel(_bgra(image), _RED))


def depth_png(image: carla.Image, camera: DepthCamera) -> memoryview:
    scale = _DEPTH_STEP_M * ((1 << camera.bits) - 1) / camera.range_m
    if camera.bits == 8:
        return png(cv2.transform(_bgra(image), _DEPTH_WEIGHTS * scale))
    steps = (_bgra(image).view(">u4")[..., 0] >> 8).astype(np.float32)
    return png(np.minimum(steps * np.float32(scale) + np.float32(0.5), 65535).astype(np.uint16))


def picture(image: carla.Image, camera: AnyCamera, jpeg_quality: int) -> memoryview:
    """Raises ValueError if it is not of the camera's size, which would make the stored intrinsics wrong."""
    if (image.width, image.height) != (camera.width, camera.height):
        raise ValueError(f"The server sent {image.width}x{image.height} pixels for the camera {camera.name}.")
    if isinstance(camera, DepthCamera):
        return depth_png(image, camera)
    if isinstance(camera, SemanticCamera):
        return semantics_png(image)
    if isinstance(camera, InstanceCamera):
        return png(cv2.cvtColor(_bgra(image), cv2.COLOR_BGRA2BGR))
    return jpeg(image, jpeg_quality)
