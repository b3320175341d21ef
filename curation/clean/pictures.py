"""Decodes, measures, screens and writes the pictures of one camera."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import simplejpeg

from curation.clean.columns import Column
from curation.clean.screening import Pixels, Screen, blur
from curation.clean.settings import CleanSettings
from scoring.decoding import MAX_PIXELS

QUALITY = 95
_MEASURED_WIDTH = 320
_FLAT = 0.2  # grey levels from one pixel to the next: less has no edges to judge by
# A JPEG that turns dark or blurred shrinks. While the size of a large one holds, its last measurement stands a while.
_LARGE_BYTES, _LIKE_SIZE, _STANDS_NS = 32 << 10, 0.08, 10**9
_JUMP = 0.25  # a picture whose size changes by this share is measured, however soon after the last
_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # in coded data, FF is followed only by 00 or a restart marker
# ROS names a Bayer pattern by its first two rows, and OpenCV by the second and third.
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    "bgr8": ("u1", 3, None),
    "8uc3": ("u1", 3, None),
    "rgb8": ("u1", 3, cv2.COLOR_RGB2BGR),
    "bgra8": ("u1", 4, cv2.COLOR_BGRA2BGR),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2BGR),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2BGR),
    "mono8": ("u1", 1, cv2.COLOR_GRAY2BGR),
    "8uc1": ("u1", 1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb8": ("u1", 1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr8": ("u1", 1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg8": ("u1", 1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg8": ("u1", 1, cv2.COLOR_BayerGB2BGR),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "bgr16": ("u2", 3, None),
    "rgb16": ("u2", 3, cv2.COLOR_RGB2BGR),
    "mono16": ("u2", 1, None),
    "16uc1": ("u2", 1, None),
    "32fc1": ("f4", 1, None),
}


def _raw(message: Any) -> tuple[Pixels, int | None]:
    kind, channels, conversion = _LAYOUTS[message.encoding.lower()]
    item = np.dtype((">" if message.is_bigendian else "<") + kind)
    shape, strides = (message.height, message.width, channels), (message.step, channels * item.itemsize, item.itemsize)
    if not 0 < message.height * message.width <= MAX_PIXELS or message.step < message.width * strides[1]:
        raise ValueError("impossible size")
    return np.ndarray(shape, item, message.data, strides=strides).astype(kind, copy=False), conversion


def _is_jpeg(message: Any) -> bool:
    if not hasattr(message, "format") or bytes(message.data[:2]) != _JPEG:
        return False
    if math.prod(simplejpeg.decode_jpeg_header(message.data)[:2]) > MAX_PIXELS:
        raise ValueError("impossible size")
    return True


def _decode(message: Any) -> Pixels:
    """BGR of 8 bits, or else depth or 16 bits as they are. The caller may draw on it."""
    if _is_jpeg(message):
        return np.asarray(simplejpeg.decode_jpeg(message.data, "BGR"))
    if not hasattr(message, "format"):
        pixels, conversion = _raw(message)
        if conversion is not None:
            return cv2.cvtColor(pixels, conversion)
        return (pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).copy()
    data = message.data[bytes(message.data[:32]).index(_PNG) :]  # compressedDepth puts a header first
    if math.prod(data[16:24].view(">u4").tolist()) > MAX_PIXELS:
        raise ValueError("impossible size")
    found = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if found is None:
        raise ValueError("no PNG")
    return cv2.cvtColor(found, cv2.COLOR_GRAY2BGR) if found.ndim == 2 and found.dtype == np.uint8 else found


def _small_grey(message: Any) -> Pixels | None:
    """At most `_MEASURED_WIDTH` wide, so that a threshold means the same for every camera. None for 16 bits."""
    if _is_jpeg(message):
        pixels = simplejpeg.decode_jpeg(message.data, "GRAY", fastdct=True, min_height=1, min_width=_MEASURED_WIDTH)
    elif not hasattr(message, "format") and message.encoding.lower() in ("bgr8", "rgb8", "bgra8", "rgba8", "mono8"):
        pixels = _raw(message)[0]
    else:
        pixels = _decode(message)
    if pixels.dtype != np.uint8:
        return None
    height, width = pixels.shape[:2]
    if width > _MEASURED_WIDTH:
        pixels = cv2.resize(pixels, (_MEASURED_WIDTH, max(1, height * _MEASURED_WIDTH // width)))
    if pixels.ndim == 3 and pixels.shape[2] > 1:
        swapped = getattr(message, "encoding", "").lower().startswith("rgb")
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if swapped else cv2.COLOR_BGR2GRAY)
    return np.asarray(pixels).reshape(pixels.shape[:2])


def sharpness(grey: Pixels) -> float | None:
    """Second differences over first ones, along the worse axis. It does not change with brightness or contrast."""
    if min(grey.shape) < 32:
        return None
    half = cv2.pyrDown(grey.astype(np.float32))  # evens out sensor noise, which would pass for detail
    firsts = (np.diff(half, axis=axis) for axis in (0, 1))
    norms = [(cv2.norm(np.diff(first, axis=axis)), cv2.norm(first)) for axis, first in enumerate(firsts)]
    return min((second / first for second, first in norms if first > _FLAT * half.size**0.5), default=None)


def without_metadata(jpeg: bytes) -> bytes:
    """The same coded picture without EXIF, XMP, comments, thumbnails, and whatever follows its end."""
    kept, position = [jpeg[:2]], 2
    while (marker := jpeg[position + 1]) != 0xD9:
        if marker == 0xFF:
            position += 1
            continue
        end = position + 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
        if marker == 0xDA:
            if not (following := _MARKER.search(jpeg, end)):
                raise ValueError("no end")
            end = following.start()
        if marker < 0xE0 or (marker == 0xEE and end - position == 16):  # Adobe's tells the colour space
            kept.append(jpeg[position:end])
        position = end
    return b"".join(kept) + b"\xff\xd9"


class Camera:
    columns = (
        Column("file", pa.string(), ""),
        Column("screened", pa.string(), ""),
        Column("brightness", pa.float32(), ""),
        Column("sharpness", pa.float32(), ""),
    )

    def __init__(self, topic: str, folder: Path, settings: CleanSettings, screen: Screen) -> None:
        self.counts: Counter[str] = Counter(written=0)
        self._topic, self._folder, self._screen = topic, folder, screen
        self._normalise = settings.normalise.pictures
        self._thresholds = {"V_LOWLUX": settings.tags.brightness, "V_BLUR": settings.tags.sharpness}
        self._spacing_ns = 0 if settings.tags.every_picture else 0.75e9 / settings.rate_hz
        self._measured_ns, self._measured_bytes = -(2**62), 0
        self._measures: tuple[float | None, float | None] = (None, None)

    def _measure(self, message: Any, time_ns: int, *, written: bool) -> tuple[float | None, float | None]:
        """Any picture that is written may become a frame's, so none of those goes without."""
        age_ns, size = abs(time_ns - self._measured_ns), len(message.data)
        change = abs(size - self._measured_bytes) / max(size, 1)
        alike = size > _LARGE_BYTES and change < _LIKE_SIZE and age_ns < _STANDS_NS
        if self._spacing_ns and alike and hasattr(message, "format") and bytes(message.data[:2]) == _JPEG:
            return self._measures
        if age_ns < self._spacing_ns and change < _JUMP and not written:
            return None, None
        grey = _small_grey(message)
        self._measures = (None, None) if grey is None else (cv2.mean(grey)[0] / 255, sharpness(grey))
        self._measured_ns, self._measured_bytes = time_ns, size
        self.counts["measured"] += grey is not None
        return self._measures

    def _encoded(self, message: Any, time_ns: int) -> tuple[str, str, bytes, Pixels | None] | None:
        """Suffix, what it was screened for, content and pixels. None for a picture that is to be left out."""
        subjects = self._screen.covers(self._topic, time_ns, detectable=True)
        if subjects is None:
            return None
        jpeg = _is_jpeg(message)
        if jpeg and not subjects and not self._normalise:
            return "jpg", "", without_metadata(bytes(message.data)), None
        pixels = _decode(message)
        subjects = self._screen.covers(self._topic, time_ns, detectable=pixels.dtype == np.uint8)
        if subjects is None:
            return None
        blur(pixels, boxes := self._screen.boxes(self._topic, time_ns, pixels))
        self.counts.update([*(f"screened_for_{subject}" for subject in sorted(subjects)), *["blurred"][: len(boxes)]])
        screened = "+".join(sorted(subjects))
        if pixels.dtype != np.uint8:
            suffix = "png" if pixels.dtype == np.uint16 else "tiff"
            return suffix, screened, cv2.imencode(f".{suffix}", pixels)[1].tobytes(), None
        if jpeg and not len(boxes):
            return "jpg", screened, without_metadata(bytes(message.data)), pixels
        return "jpg", screened, simplejpeg.encode_jpeg(pixels, QUALITY, "BGR"), pixels

    def add(self, message: Any, time_ns: int, row: int) -> tuple[Any, ...]:
        file = screened = None
        try:
            encoded = self._encoded(message, time_ns)
            measures = self._measure(message, time_ns, written=encoded is not None)
        except (ValueError, TypeError, LookupError, cv2.error):
            self.counts["undecodable"] += 1
            return None, None, None, None
        if encoded:
            suffix, screened, content, pixels = encoded
            file = f"{row:06}.{suffix}"
            self._folder.mkdir(exist_ok=True)
            (self._folder / file).write_bytes(content)
            if self._normalise and pixels is not None:
                np.save(self._folder / f"{row:06}.npy", (np.arange(256) / 127.5 - 1).astype("f2")[pixels[:, :, ::-1]])
        for (tag, threshold), value in zip(self._thresholds.items(), measures, strict=True):
            if value is not None and value < threshold:
                self.counts[tag] += 1
        self.counts["written" if encoded else "left_out"] += 1
        return file, screened, *measures
